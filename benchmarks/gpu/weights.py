"""Give the models in argv[1] random weights, and write the tensor models there. It needs torch."""

import json
import sys
from pathlib import Path

import torch
import transformers

KINDS = {
    "embedding": transformers.AutoModel,
    "embedding-mpnet": transformers.AutoModel,
    "reranking": transformers.AutoModelForSequenceClassification,
    "text-classification": transformers.AutoModelForSequenceClassification,
    "image-classification": transformers.AutoModelForImageClassification,
    "speech-to-text": transformers.AutoModelForSpeechSeq2Seq,
    "vllm": transformers.AutoModelForCausalLM,
}
SMALL = {"num_hidden_layers": 1, "encoder_layers": 1, "decoder_layers": 1, "depths": [1, 1, 1, 1]}
WIDTH = 64


class Greedy(torch.nn.Module):
    """Takes as many MiB as it is told."""

    def forward(self, x):
        return torch.ones(int(x[0]) * 1024 * 256, device=x.device)[:1]


def randomise(folder, kind, small):
    config = transformers.AutoConfig.from_pretrained(folder)
    for key in SMALL.keys() & set(dir(config)) if small else ():
        setattr(config, key, SMALL[key])
    # With the usual 0.02, every input would get nearly the same answer.
    config.initializer_range = config.init_std = 0.05
    model = kind.from_config(config)
    if config.model_type == "resnet":
        for name, norm in model.named_modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = None
                norm.weight *= 0.1 if ".layer.2." in name else 1  # Else rounding would snowball.
        model.train()(torch.randn(4, 3, 7, 7).repeat_interleave(32, 2).repeat_interleave(32, 3))
    if config.model_type == "whisper":
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        model.generation_config.max_length = 8
    model.eval().save_pretrained(folder)
    return model.num_parameters()


@torch.no_grad()
def main(folder, small):
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    counts = {name: randomise(folder / name, kind, small) for name, kind in KINDS.items()}
    layers = torch.nn.Linear(WIDTH, 512), torch.nn.GELU(), torch.nn.Linear(512, WIDTH)
    network, example = torch.nn.Sequential(*layers).eval(), (torch.ones(2, WIDTH),)
    torch.jit.trace(network, example).save(folder / "model.pt")
    torch.jit.script(Greedy()).save(folder / "greedy.pt")
    batched = ({0: torch.export.Dim("batch", max=256)},)
    exported = torch.export.export(network, example, dynamic_shapes=batched)
    torch.export.save(exported, folder / "model.pt2")
    names = {"input_names": ["input"], "output_names": ["output"]}
    names["dynamic_axes"] = {"input": {0: "batch"}, "output": {0: "batch"}}
    torch.onnx.export(network, example, folder / "model.onnx", dynamo=False, **names)
    json.dump(counts, sys.stdout)


main(Path(sys.argv[1]), sys.argv[2] == "small")
