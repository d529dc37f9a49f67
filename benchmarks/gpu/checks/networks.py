"""Write one small network as TorchScript, ONNX and `.pt2` into argv[1]. It needs torch and onnx."""

import sys
from pathlib import Path

import torch

WIDTH = 64


class Network(torch.nn.Module):
    """Takes [batch, length, WIDTH]. One tensor grows with the fourth power of the length, so a
    request of one megabyte can ask for more memory than any computer has."""

    def __init__(self):
        super().__init__()
        self.widen, self.narrow = torch.nn.Linear(WIDTH, 512), torch.nn.Linear(512, WIDTH)

    def forward(self, x):
        n = x.size(1)
        scale = x[:, :, :1, None, None].expand(-1, -1, n, n, n).sin().mean((2, 3, 4))
        return self.narrow(torch.nn.functional.gelu(self.widen(x))) * scale[:, :, None]


@torch.no_grad()
def main(folder):
    torch.manual_seed(0)
    network, example = Network().eval(), (torch.ones(2, 3, WIDTH),)
    torch.jit.script(network).save(folder / "model.pt")
    sizes = ({0: torch.export.Dim("batch", max=256), 1: torch.export.Dim("length", max=4096)},)
    exported = torch.export.export(network, example, dynamic_shapes=sizes)
    torch.export.save(exported, folder / "model.pt2")
    names = {"input_names": ["x"], "output_names": ["output"]}
    names["dynamic_axes"] = {name: {0: "batch", 1: "length"} for name in ("x", "output")}
    torch.onnx.export(network, example, folder / "model.onnx", dynamo=False, **names)


main(Path(sys.argv[1]))
