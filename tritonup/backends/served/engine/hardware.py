"""The device that a model runs on, and the form of arithmetic that is fastest there."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

Tensor = Any
Layer = Callable[[Tensor], Tensor]
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From malloc.h.
_OVERFLOW_FLOAT16 = ("gemma2", "gemma3", "gemma3_text")  # On any text, however they were saved.


class Hardware:
    """A GPU keeps all in `dtype`. A CPU keeps float32, and narrows only its matrix products."""

    def __init__(self, device: str, precision: str, config: Any = None) -> None:
        """`config` is the model's, from transformers."""
        self.device, self.is_gpu = device, device != "cpu"
        self.product_type = getattr(torch, precision) if precision != "auto" else self._best(config)
        self.dtype = self.product_type if self.is_gpu else torch.float32
        unit = torch.backends.cpu.get_cpu_capability()
        native = self.product_type in (torch.float32, _narrowest_on_cpu())
        self._onednn = not self.is_gpu and unit in ("AVX2", "AVX512") and native
        self._fuses = self._onednn and unit == "AVX512"  # With AVX2 that is a fifth slower.
        # cuDNN's attention plans anew for each shape, and here no two batches have the same.
        torch.backends.cuda.enable_cudnn_sdp(False)

    def _best(self, config: Any) -> Any:
        if not self.is_gpu:
            return _narrowest_on_cpu()
        has_bfloat16 = torch.cuda.get_device_capability(self.device)[0] >= 8
        if getattr(config, "model_type", "") in _OVERFLOW_FLOAT16:
            return torch.bfloat16 if has_bfloat16 else torch.float32
        # A model that was trained in bfloat16 can overflow float16, which is more exact.
        wide = has_bfloat16 and getattr(config, "dtype", None) == torch.bfloat16
        return torch.bfloat16 if wide else torch.float16

    def tensor(self, array: Any) -> Tensor:
        return torch.from_numpy(np.asarray(array)).to(self.device)

    def rows_for(self, count: int) -> int:
        """oneDNN keeps kernels for a few hundred sizes. A filler of under 3% keeps them few."""
        step: int = min(16, 2 ** max(0, count.bit_length() - 6)) if self._onednn else 1
        return count + -count % step

    def product(self, *layers: Any, gelu: bool = False) -> Layer:
        """One matrix product for these linear layers, with their outputs side by side."""
        if gelu and not self._fuses:
            plain = self.product(*layers)
            return lambda x: functional.gelu(plain(x))
        narrow = self.product_type
        # A lone weight is not copied, or a GPU would need room for the model twice.
        weights = [layer.weight for layer in layers]
        weight = (torch.cat(weights) if len(weights) > 1 else weights[0]).to(narrow)
        biases = [layer.bias for layer in layers if layer.bias is not None]
        bias = torch.cat(biases).to(narrow) if biases else None
        if self._onednn:
            # Given weights in its own layout, oneDNN is far faster than torch's default on x86.
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
            multiply = torch.ops.mkldnn._linear_pointwise.default
            after: Any = ("gelu", [], "none") if gelu else ("none", [], "")
            return lambda x: multiply(x.to(narrow), packed, bias, *after)
        return lambda x: functional.linear(x.to(narrow), weight, bias)

    def speed_up(self, model: Any) -> None:
        """On a CPU, have each linear layer of any model use `product`."""
        if self._onednn or self.product_type != self.dtype:
            for layer in model.modules():
                if type(layer) is torch.nn.Linear:
                    layer.forward = _in_float32(self.product(layer))


def _in_float32(product: Layer) -> Layer:
    return lambda x: product(x).float()


def _narrowest_on_cpu() -> Any:
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    native = native and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def keep_freed_memory() -> None:
    """Else glibc hands each layer's buffers back to Linux, and the page faults cost a tenth."""
    for option, size in ((_MMAP_THRESHOLD, 2**25), (_TRIM_THRESHOLD, 2**28)):
        ctypes.CDLL(None).mallopt(option, size)


def to_rows(tensor: Tensor) -> Any:
    """A result as float32 in NumPy. Raises rather than give an answer that is no number."""
    array = tensor.float().cpu().numpy()
    if not np.isfinite(array).all():
        raise ArithmeticError(
            "The model's answer is not a finite number. If it overflows half precision, set "
            '"precision" to "bfloat16" or "float32" in its model.json.'
        )
    return array
