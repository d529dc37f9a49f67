"""Linear layers in their fastest form on a CPU."""

from collections.abc import Callable
from typing import Any

import torch

Product = Callable[[Any], Any]


def has_onednn() -> bool:
    """oneDNN, given weights in its own layout, is far faster than torch's default on x86."""
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def product(weight: Any, bias: Any, *, silu: bool = False) -> Product:
    """A linear layer, with a copy of the weight in oneDNN's layout."""
    return _multiplier(_packed(weight), bias, "swish" if silu else "none")


def repack(model: Any) -> None:
    """Hand each of the model's linear layers to oneDNN."""
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            packed = _packed(layer.weight)
            del layer.weight
            layer.weight = packed
            layer.forward = _multiplier(packed, layer.bias, "none")


def _packed(weight: Any) -> Any:
    return torch.ops.mkldnn._reorder_linear_weight(weight, 32)


def _multiplier(packed: Any, bias: Any, after: str) -> Product:
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: multiply(x, packed, bias, after, [], "")
