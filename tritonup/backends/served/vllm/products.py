"""Linear layers, each in its fastest form for the processor and the type of its weights."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

_CPU = torch.device("cpu")
_FEW_ROWS = 6


def has_onednn(device: Any = _CPU) -> bool:
    """oneDNN is far faster than torch's default on x86."""
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def has_bfloat16() -> bool:
    """Whether this CPU computes in it, and does not just emulate it."""
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return bool(native and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def can_widen(device: Any) -> bool:
    """Whether weights can stay in 16 bits for products in float32. torch means to drop that."""
    return has_onednn(device) and hasattr(torch.ops.quantized, "linear_dynamic_fp16")


class Products:
    """Makes the products of one model, whose weights are all of one type."""

    def __init__(self, model: Any) -> None:
        self._kind: type[Product] = Product
        if has_onednn(model.device) and model.dtype == torch.float32:
            self._kind = _Streamed
            # NumPy asks the kernel for huge pages, which are far quicker to stream from.
            self._free = torch.from_numpy(np.empty(model.num_parameters(), np.float32))
        elif has_onednn(model.device) and model.dtype == torch.bfloat16 and has_bfloat16():
            self._kind = _Packed
        elif can_widen(model.device):
            self._kind = _Widened
        self.are_slow_to_make = self._kind is _Widened  # torch packs each on a single thread.

    def make(self, weight: Any, bias: Any, *, silu: bool = False) -> "Product":
        if self._kind is _Streamed:
            own, self._free = self._free[: weight.numel()], self._free[weight.numel() :]
            weight = own.view(weight.shape).copy_(weight)
        return self._kind(weight, bias, silu)


def product(weight: Any, bias: Any, *, silu: bool = False) -> "Product":
    """A linear layer for oneDNN, whose results are stored by rows, as transformers expects."""
    return _Packed(weight, bias, silu)


def repack(model: Any) -> None:
    """Hand each of the model's linear layers to oneDNN, where it is."""
    for layer in model.modules() if has_onednn(model.device) else ():
        if type(layer) is torch.nn.Linear:
            packed = product(layer.weight, layer.bias)
            del layer.weight
            layer.weight, layer.forward = packed.weight, packed


class Product:
    """From [token, input] to [token, output]."""

    has_plain_weight = True

    def __init__(self, weight: Any, bias: Any, silu: bool) -> None:
        self.weight, self.bias, self.silu = weight, bias, silu
        self.dtype, self.outputs = weight.dtype, len(weight)

    def __call__(self, x: Any) -> Any:
        return self._activate(torch.nn.functional.linear(x, self.weight, self.bias))

    def by_columns(self, tokens: int) -> bool:
        """Whether the result for so many tokens is stored column by column."""
        return False

    def between(self, x: Any, out: Any) -> Callable[[], Any]:
        """A call that takes one token from the float32 vector `x`, and puts its result in `out`."""
        row, place = x[None], out[None]
        return lambda: place.copy_(self(row.to(self.dtype)))

    def _activate(self, y: Any) -> Any:
        return torch.nn.functional.silu(y, inplace=True) if self.silu else y


class _Packed(Product):
    """Holds a copy of the weight in oneDNN's own layout."""

    has_plain_weight = False

    def __init__(self, weight: Any, bias: Any, silu: bool) -> None:
        super().__init__(weight, bias, silu)
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, 32)

    def __call__(self, x: Any) -> Any:
        return _by_onednn(x, self.weight, self.bias, silu=self.silu)


class _Widened(Product):
    """Holds the weight as float16, and computes in float32: there is half as much to fetch."""

    has_plain_weight = False

    def __init__(self, weight: Any, bias: Any, silu: bool) -> None:
        super().__init__(weight, bias if bias is None else bias.float(), silu)
        self.weight = torch.ops.quantized.linear_prepack_fp16(weight.float(), self.bias)
        self.dtype, self._multiply = torch.float32, torch.ops.quantized.linear_dynamic_fp16.default

    def __call__(self, x: Any) -> Any:
        return self._activate(self._multiply(x, self.weight))


class _Streamed(Product):
    """Reads the weight row by row as it lies, and lets the libraries rearrange only the tokens.

    With few tokens, the time goes to fetching the weight from memory. MKL does that at full speed
    only if each thread has a product of its own, so the rows are then cut into slabs.
    """

    def __init__(self, weight: Any, bias: Any, silu: bool) -> None:
        super().__init__(weight, bias, silu)
        self._slabs = self.weight.unflatten(0, (_even_parts(self.outputs), -1))

    def __call__(self, x: Any) -> Any:
        if not self.by_columns(len(x)):
            y = torch.bmm(self._slabs, self._for_each_slab(x.contiguous())).flatten(0, 1).T
        elif self.bias is None:
            return _by_onednn(self.weight, x, None, silu=self.silu).T
        else:
            y = _by_onednn(self.weight, x, None, silu=False).T
        return self._activate(y if self.bias is None else y.add_(self.bias))

    def by_columns(self, tokens: int) -> bool:
        return tokens > _FEW_ROWS

    def between(self, x: Any, out: Any) -> Callable[[], Any]:
        shape, factors = (len(self._slabs), -1, 1), (self._slabs, self._for_each_slab(x[None]))
        multiply = partial(torch.bmm, *factors, out=out.view(shape))
        if self.bias is not None:
            multiply = partial(torch.baddbmm, self.bias.view(shape), *factors, out=out.view(shape))
        return (lambda: self._activate(multiply())) if self.silu else multiply

    def _for_each_slab(self, x: Any) -> Any:
        return x.T.expand(len(self._slabs), -1, -1)


def _by_onednn(left: Any, right: Any, bias: Any, *, silu: bool) -> Any:
    after = "swish" if silu else "none"
    return torch.ops.mkldnn._linear_pointwise.default(left, right, bias, after, [], "")


def _even_parts(rows: int) -> int:
    """The number of equal parts that the threads share most evenly."""
    threads = torch.get_num_threads()
    possible = (parts for parts in range(4 * threads, 0, -1) if rows % parts == 0)
    return min(possible, key=lambda parts: math.ceil(parts / threads) / parts)
