"""Writes a TorchScript file for each calling convention into the repository named by argv[1]."""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn


class Pair(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return a - b, (a + b).long()


class Keyed(nn.Module):
    def forward(self, given: dict[str, Tensor]) -> list[Tensor]:
        return [given["a"] - given["b"], given["a"] + given["b"]]


class Shout(nn.Module):
    def forward(self, words: list[str], times: Tensor | None) -> list[str]:
        return [word + "!!!"[: 1 if times is None else int(times[0])] for word in words]


class Root(nn.Module):
    """Also tells each row how many rows shared its call."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if bool((x < 0).any()):
            raise ValueError("no root of a negative")
        return x.sqrt(), torch.full_like(x, x.shape[0])


class Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


class Started(nn.Module):
    def forward(self, x: Tensor, start: Tensor) -> Tensor:
        return x + 100 * start.reshape(-1, 1)


for file, module in {
    "named/1/model.pt": Pair(),
    "indexed/1/traced.pt": torch.jit.trace(Pair(), (torch.ones(2), torch.ones(2))),
    "keyed/1/model.pt": Keyed(),
    "shout/1/model.pt": Shout(),
    "root/1/model.pt": Root(),
    "versions/1/model.pt": Scale(2),
    "versions/2/model.pt": Scale(3),
    "brain/1/model.pt": Scale(2),
    "started/1/model.pt": Started(),
}.items():
    path = Path(sys.argv[1], file)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.jit.script(module).save(path)
