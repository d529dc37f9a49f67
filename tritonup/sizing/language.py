"""What an instance of a language model takes of each GPU, in vLLM or in the portable engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tritonup.sizing.architecture import Architecture
from tritonup.sizing.hardware import GIB, MIB

SHARE = "gpu_memory_utilization"
DEFAULT_SHARE = 0.9
SEQUENCES = 256
_STEP_TOKENS, _PORTABLE_STEP_TOKENS = 8192, 512
_GRAPHS = 512 * MIB
_LIBRARIES = 256 * MIB
_SAMPLING_BYTES = 40  # For each logit: the sampler sorts them, in several float32 copies.
_PORTABLE_SAMPLING_BYTES = 6  # That engine samples on the CPU, from one float32 copy.
_FORWARD_VALUES = 16  # For each token and unit of width, most of them in the feed-forward block.


@dataclass(frozen=True)
class LanguageModel:
    values: Mapping[str, Any]
    """Its `model.json`. A value of the wrong kind counts as left out."""
    shape: Architecture
    unpacks: bool = False
    """Whether the engine is the portable one, which unpacks GGUF weights."""

    @property
    def gpus(self) -> int:
        return self._count("tensor_parallel_size", 1) * self._count("pipeline_parallel_size", 1)

    @property
    def own_share(self) -> float | None:
        """The part of the card that its file claims."""
        share = self.values.get(SHARE)
        valid = isinstance(share, int | float) and 0 < share <= 1
        return float(self.values[SHARE]) if valid else None

    @property
    def tokens(self) -> int:
        """The length of the one sequence that must fit, or 0 if it is not known."""
        # With -1 or "auto", vLLM shortens it until it fits.
        own = self.shape.context if self.values.get("max_model_len") is None else 0
        return self._count("max_model_len", own)

    @property
    def fixed_cache(self) -> int:
        """vLLM then allocates this much, whatever its share. The share must still be free."""
        return self._count("kv_cache_memory_bytes", 0)

    @property
    def weights(self) -> int:
        shape = self.shape
        if self.unpacks and shape.parameters:
            return shape.parameters * self.element_bytes
        weights = shape.weight_bytes
        if not shape.quantized:
            weights = weights * self.element_bytes // shape.saved_element_bytes
            if method := self.values.get("quantization"):
                weights //= 2 if method == "fp8" else 4
        offloaded = self.values.get("cpu_offload_gb")
        if isinstance(offloaded, int | float) and 0 < offloaded < 2**20:
            weights -= int(offloaded * GIB) * self.gpus
        return max(weights, 0) // self.gpus

    @property
    def bytes_per_token(self) -> int:
        """A key and a value for every layer and KV head; 0 if that is not known."""
        shape, split = self.shape, self._count("tensor_parallel_size", 1)
        plain = self.values.get("kv_cache_dtype") in (None, "auto")
        # A GPU cannot hold less than one head.
        heads = shape.kv_heads and max(shape.kv_heads // split, 1)
        values = shape.layers * (shape.latent or 2 * heads * shape.head_size)
        return values * (self.element_bytes if plain else 1) * split // self.gpus

    @property
    def cache(self) -> int:
        """The KV cache with which it starts."""
        shape = self.shape
        if self.fixed_cache:
            return self.fixed_cache
        if not self.bytes_per_token:
            return 0
        if self.unpacks:  # It keeps even the tokens that have left a layer's window.
            return self.bytes_per_token * self.tokens
        forgotten = max(self.tokens - shape.window - self._step_tokens, 0)
        kept = self.tokens * shape.layers - forgotten * min(shape.windowed_layers, shape.layers)
        return self.bytes_per_token * kept // shape.layers

    @property
    def least(self) -> int:
        """With less than this it certainly does not start, unless its size is a guess."""
        return self.weights + (self.fixed_cache or (0 if self.shape.sparing else self.cache))

    @property
    def working(self) -> int:
        """The peak of a step, for which vLLM keeps room within its share."""
        shape = self.shape
        if not shape.vocabulary:
            return GIB
        each = _PORTABLE_SAMPLING_BYTES if self.unpacks else _SAMPLING_BYTES
        sampling = self._count("max_num_seqs", SEQUENCES) * shape.vocabulary * each
        forward = self._step_tokens * shape.heads * shape.head_size * _FORWARD_VALUES
        return max(sampling, forward * self.element_bytes // self.gpus) + _LIBRARIES

    @property
    def within_share(self) -> int:
        """What its share of the card must hold, with an allowance for a cache of unknown size."""
        return self.weights + (self.cache or self.weights // 4) + self.working

    @property
    def graphs(self) -> int:
        """vLLM captures its CUDA graphs once its share is spent."""
        return 0 if self.unpacks or self.values.get("enforce_eager") is True else _GRAPHS

    @property
    def wants_bfloat16(self) -> bool:
        dtype = self.values.get("dtype") or "auto"
        return (self.shape.dtype if dtype == "auto" else dtype) == "bfloat16"

    @property
    def element_bytes(self) -> int:
        """By default vLLM halves a float32 checkpoint, and the portable engine does not."""
        dtype = self.values.get("dtype") or "auto"
        if dtype == "auto" and self.unpacks and not self.shape.quantized:
            return self.shape.saved_element_bytes
        return 4 if dtype in ("float", "float32") else 2

    @property
    def _step_tokens(self) -> int:
        usual = _PORTABLE_STEP_TOKENS if self.unpacks else _STEP_TOKENS
        return self._count("max_num_batched_tokens", usual)

    def _count(self, key: str, default: int) -> int:
        value = self.values.get(key)
        return min(value, 2**50) if type(value) is int and value > 0 else default
