"""What a language model takes of main memory in the portable engine, on a CPU.

The rules are those of the engine's loader. `python -m benchmarks.memory` compares the figures
with the real process.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from tritonup.sizing.computer import Computer
from tritonup.sizing.hardware import GIB, MIB
from tritonup.sizing.language import LanguageModel

_RUNTIME = 450 * MIB  # Triton, Python, torch and transformers.
_TOKEN_BYTES = 1024  # What the tokenizer keeps for each token of the vocabulary.
_MOST_CACHE = 4 * GIB
_OWN_PASS = ("llama", "mistral", "qwen2", "qwen3")
_NAMED_FOR_OWN_PASS = re.compile(r"llama|mistral|qwen|smollm", re.IGNORECASE)


@dataclass(frozen=True)
class Footprint:
    """One instance."""

    language: LanguageModel
    computer: Computer

    @cached_property
    def weight_bytes(self) -> int:
        """For each parameter."""
        return self.language.element_bytes if self._takes_16_bits else 4

    @property
    def halves(self) -> bool:
        """Whether a 16-bit `dtype` would halve the weights."""
        return self._takes_16_bits and self.weight_bytes == 4

    @property
    def grows(self) -> bool:
        """Whether each weight takes more than in its file."""
        return self._one_copy > 1.1 * self.language.shape.weight_bytes

    @property
    def second_table(self) -> int:
        """An embedding table that is also the output layer is kept in both their layouts."""
        repacked = self.computer.is_x86 and not (self._has_own_pass and self.weight_bytes == 4)
        return self._table * self.weight_bytes * (repacked and self.language.shape.shares_table)

    @property
    def weights(self) -> int:
        return self._one_copy + self.second_table

    @property
    def runtime(self) -> int:
        return _RUNTIME + _TOKEN_BYTES * self.language.shape.vocabulary

    @property
    def loaded(self) -> int:
        """Before any request."""
        return self.weights + self.runtime

    @property
    def peak(self) -> int:
        """Its own memory while the output layer is copied, which may go through float32."""
        through_float32 = self.weight_bytes == 2 and not self.computer.has_bfloat16
        copies = self._table * (self.weight_bytes + 4 * through_float32) * self.computer.is_x86
        return self._one_copy + copies + self.runtime

    @property
    def loading(self) -> int:
        """The resident peak. A checkpoint stays mapped until its last weight has been copied."""
        shape = self.language.shape
        if shape.parameters or not (self.grows or self.computer.is_x86):
            return self.peak
        copies = self._one_copy if self.grows else self.weights
        return max(self.peak, shape.weight_bytes + copies + self.runtime)

    @property
    def cache(self) -> int:
        """That of one request of the greatest length; 0 if it is not known."""
        size = self.weight_bytes if self.computer.has_bfloat16 else 4
        return self.language.tokens * self._with(size).bytes_per_token

    @property
    def most_cache(self) -> int:
        """That of all requests together. The oldest always runs, whatever it takes."""
        return max(self.language.fixed_cache or _MOST_CACHE, self.cache)

    @property
    def enough(self) -> int:
        """To load, and answer the longest request. The system can drop a mapped file's pages."""
        return max(self.peak, self.loaded + self.cache)

    @property
    def least(self) -> int:
        """With less than this it certainly does not load."""
        if self.language.shape.guessed or "hf_config_path" in self.language.values:
            return 0
        # A record from before families were noted may be of one that keeps 16 bits.
        unsure = self.computer.is_x86 and not self.language.shape.family
        unknown = unsure or self.computer.has_bfloat16 is None
        best = replace(self.computer, has_bfloat16=True) if unknown else self.computer
        return replace(self, computer=best)._one_copy

    @property
    def _takes_16_bits(self) -> bool:
        """The engine's own pass can compute in float32 from 16-bit weights."""
        return bool(self.computer.has_bfloat16 or (self.computer.is_x86 and self._has_own_pass))

    @property
    def _has_own_pass(self) -> bool:
        """Whether the engine computes it without transformers."""
        if family := self.language.shape.family:
            return family in _OWN_PASS
        return bool(_NAMED_FOR_OWN_PASS.search(str(self.language.values.get("model"))))

    @cached_property
    def _one_copy(self) -> int:
        return self._with(self.weight_bytes).weights

    @property
    def _table(self) -> int:
        """The number of parameters in the embedding table."""
        shape = self.language.shape
        return shape.vocabulary * (shape.width or shape.heads * shape.head_size)

    def _with(self, element_bytes: int) -> LanguageModel:
        dtype = "float32" if element_bytes == 4 else "bfloat16"
        return replace(self.language, values={**self.language.values, "dtype": dtype})
