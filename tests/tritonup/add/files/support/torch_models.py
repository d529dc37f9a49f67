"""Saves the named PyTorch files in a folder, and prints a request and torch's answer for each."""

import collections
import dataclasses
import json
import sys
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim

torch.manual_seed(0)
BATCH, STEPS = Dim("batch", max=16), Dim("steps", min=3, max=9)
Pair = collections.namedtuple("Pair", ["low", "high"])


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)

    def forward(self, ids, extra, scale, *, mask):
        pooled = (self.table(ids) * mask[..., None]).sum(1) * scale
        return {"pooled": pooled, "more": (extra["bias"].sum(1), None, ids + 1)}


@dataclasses.dataclass
class Result:
    logits: torch.Tensor
    pair: Pair
    hidden: torch.Tensor = None


class OwnClasses(nn.Module):
    def forward(self, x, gain):
        return Result(x.bfloat16() * gain, Pair(x.amin(1), x.amax(1)))


class Two(nn.Module):
    def forward(self, a, b):
        return a - b, (a + b).sum(1).long()


def convolution():
    layers = nn.Conv2d(3, 4, 5), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Dropout())


def export(path, model, *arguments, shapes=None, **named):
    torch.export.save(torch.export.export(model, arguments, named, dynamic_shapes=shapes), path)


def nested(path):
    def example(rows, steps):
        shape = (rows, steps)
        return torch.randint(10, shape), torch.rand(rows, 2), torch.rand(shape)

    model, (ids, bias, mask) = Nested().eval(), example(2, 4)
    both = {0: BATCH, 1: STEPS}
    shapes = {"ids": both, "extra": {"bias": {0: BATCH}}, "scale": None, "mask": both}
    export(path, model, ids, {"bias": bias}, 2, mask=mask, shapes=shapes)
    ids, bias, mask = example(3, 5)
    got = model(ids, {"bias": bias}, 2, mask=mask)
    outputs = {"pooled": got["pooled"], "more_0": got["more"][0], "more_2": got["more"][2]}
    return {"ids": ids, "extra_bias": bias, "mask": mask}, outputs


def own_classes(path):
    torch.export.register_dataclass(Result, serialized_type_name="mine.Result")
    torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="mine.Pair")
    x, gain = torch.rand(2, 3), torch.tensor(2.0)
    export(path, OwnClasses(), x, gain)
    got = OwnClasses()(x, gain)
    outputs = {"logits": got.logits, "pair_low": got.pair.low, "pair_high": got.pair.high}
    return {"x": x, "gain": gain}, outputs


def images(path):
    model, x = convolution().eval(), torch.rand(1, 3, 7, 9)
    export(path, model, torch.rand(2, 3, 8, 8), shapes=(dict.fromkeys((0, 2, 3), Dim.AUTO),))
    return {"input": x}, {"output": model(x)}


def training(path):
    export(path, convolution(), torch.rand(2, 3, 8, 8), shapes=({0: BATCH},))
    return {}, {}


def scripted(path):
    torch.jit.script(Two()).save(path)
    a, b = torch.rand(3, 2) * 9, torch.rand(3, 2)
    return {"a": a, "b": b}, dict(zip(("minus", "total"), Two()(a, b), strict=True))


def traced(path):
    model, x = convolution().eval(), torch.rand(1, 3, 8, 8)
    torch.jit.trace(model, x).save(path)
    return {"input": x}, {"output": model(x)}


def state_dict(path):
    torch.save(convolution().state_dict(), path)
    return {}, {}


def old_state_dict(path):
    torch.save(convolution().state_dict(), path, _use_new_zipfile_serialization=False)
    return {}, {}


def case(path):
    sides = globals()[path.stem](str(path))
    return [{name: tensor.tolist() for name, tensor in side.items()} for side in sides]


print(json.dumps({name: case(Path(sys.argv[1], name)) for name in sys.argv[2:]}))
