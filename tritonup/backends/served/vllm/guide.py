"""Keeps a sequence within its request's structure, by ruling tokens out at each step.

Logits reach the CPU before sampling on every device, so the mask never has to leave it.
"""

import threading
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from .grammars import new_matcher, tried
from .params import BadRequest, Structure, bad_structure
from .sampler import Logits

# What llguidance says when the grammar allows no token at all.
_DEAD_END = "NoExtensionBias"


class Guide:
    """One sequence's place in the grammar."""

    def __init__(self, matcher: Any, ends: list[int]) -> None:
        self._matcher, self.ends = matcher, ends

    def restrict(self, logits: Logits, *, may_end: bool) -> Logits:
        """A structure that nothing can follow ends, even if it may not."""
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(logits)] != 0
        _require_sound(self._matcher)
        if not may_end and np.count_nonzero(allowed) > np.count_nonzero(allowed[self.ends]):
            allowed[self.ends] = False
        return np.where(allowed, logits, np.float32(-np.inf))

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        _require_sound(self._matcher)


class Guides:
    """Makes the guides of one model. Any thread may ask, but the engine's should not: it waits."""

    def __init__(self, tokenizer_json: Callable[[], str], size: int, ends: Collection[int]) -> None:
        self._tokenizer_json, self._size, self._ends = tokenizer_json, size, sorted(ends)
        self._lock = threading.Lock()
        self._tokenizer: Any = None

    def start(self, structure: Structure, count: int) -> list[Guide]:
        grammar, problem = tried(structure.kind, structure.text)
        if problem:
            raise bad_structure(_explained(problem))
        tokenizer = self._vocabulary()
        matcher = new_matcher(tokenizer, grammar)
        _require_sound(matcher)
        matchers = [matcher, *(matcher.deep_copy() for _ in range(count - 1))]
        return [Guide(each, list(tokenizer.eos_tokens)) for each in matchers]

    def _vocabulary(self) -> Any:
        """Built on first use: it takes up to a second, and most models never need it."""
        from llguidance import LLTokenizer

        with self._lock:
            if self._tokenizer is None:
                try:
                    self._tokenizer = LLTokenizer(
                        self._tokenizer_json(), n_vocab=self._size, eos_token=self._ends or None
                    )
                except (AttributeError, ValueError) as error:
                    raise BadRequest(
                        f"Structured output does not work with this model's tokenizer ({error}). "
                        "It needs a tokenizer.json with byte-level or byte-fallback decoding."
                    ) from None
            return self._tokenizer


def _require_sound(matcher: Any) -> None:
    if matcher.is_error():
        raise bad_structure(_explained(matcher.get_error()))


def _explained(problem: str) -> str:
    if problem.startswith(_DEAD_END):
        return "no text can satisfy it."
    return problem.removesuffix("<non-verbose/>").strip()
