"""Continuous batching: every step is planned afresh, so sequences join and leave at any token."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

from .generation import Generation
from .sampler import Logits


@dataclass(frozen=True)
class Chunk:
    """Tokens of one sequence for the model to read, which follow `start` that it has read."""

    owner: Hashable
    start: int
    tokens: list[int]
    total: int
    """How long the sequence is, counting the tokens that must wait for a later step."""


class Network(Protocol):
    """A language model that remembers what it has read of each sequence."""

    def forward(self, chunks: Sequence[Chunk]) -> Sequence[Logits]:
        """The logits after each chunk. A sequence that is generating comes in every call."""

    def forget(self, owner: Hashable) -> None: ...

    def reset(self) -> None:
        """Forget every sequence, from whatever state a failure left."""


@dataclass(frozen=True)
class Limits:
    sequences: int
    prompt_tokens_per_step: int
    cached_tokens: int


def capacity(tokens: int) -> int:
    """The room that a sequence of this length takes in the cache: a power of two."""
    return max(128, 1 << (tokens - 1).bit_length())


class Scheduler:
    def __init__(self, network: Network, limits: Limits) -> None:
        self._network, self._limits = network, limits
        self._read: dict[Generation, int] = {}  # Oldest first: how many tokens the network has.

    def add(self, generation: Generation) -> None:
        self._read[generation] = 0

    def remove(self, generation: Generation) -> None:
        if self._read.pop(generation, 0):
            self._network.forget(generation)

    def clear(self) -> None:
        self._read = {}
        self._network.reset()

    def step(self) -> int:
        """Extend every running sequence, read a part of the new prompts, and count new tokens."""
        plan = self._plan(self._admit())
        before = sum(len(each.tokens) for each in plan)
        if plan:
            self._run(plan)
        for generation in [each for each in plan if each.done]:
            self.remove(generation)
        return sum(len(each.tokens) for each in plan) - before

    def _admit(self) -> list[Generation]:
        """The oldest that fit. One that no longer fits is forgotten, and read again later."""
        running: list[Generation] = []
        used = 0
        for generation, read in self._read.items():
            used += capacity(len(generation.tokens))
            fits = len(running) < self._limits.sequences and used <= self._limits.cached_tokens
            if fits or not running:
                running.append(generation)
            elif read:
                self._network.forget(generation)
                self._read[generation] = 0
        return running

    def _plan(self, running: list[Generation]) -> dict[Generation, int]:
        """How many tokens of each to read. Short prompts go first, yet the oldest never starves."""
        unread = {each: len(each.tokens) - self._read[each] for each in running}
        plan = {each: 1 for each in running if unread[each] == 1}
        prompts = [each for each in running if unread[each] > 1]
        budget = self._limits.prompt_tokens_per_step
        if prompts:
            plan[prompts[0]] = min(unread[prompts[0]], max(1, budget // 2))
            budget -= plan[prompts[0]]
        for each in sorted(prompts, key=unread.__getitem__):
            if more := min(unread[each] - plan.get(each, 0), budget):
                plan[each] = plan.get(each, 0) + more
                budget -= more
        return plan

    def _run(self, plan: dict[Generation, int]) -> None:
        try:
            rows = self._network.forward([self._chunk(each, size) for each, size in plan.items()])
        except Exception:
            self._find_fault(list(plan))
            return
        for (generation, size), logits in zip(plan.items(), rows, strict=True):
            self._read[generation] += size
            if self._read[generation] == len(generation.tokens):
                try:
                    generation.advance(logits)
                except Exception as error:
                    generation.error = error

    def _find_fault(self, suspects: list[Generation]) -> None:
        """After a failed step, take each sequence one token further alone: only the bad fail."""
        self._network.reset()
        self._read = dict.fromkeys(self._read, 0)
        for generation in suspects:
            try:
                while self._read[generation] < len(generation.tokens):
                    chunk = self._chunk(generation, self._limits.prompt_tokens_per_step)
                    (logits,) = self._network.forward([chunk])
                    self._read[generation] += len(chunk.tokens)
                generation.advance(logits)
            except Exception as error:
                generation.error = error
            self._network.reset()
            self._read[generation] = 0

    def _chunk(self, generation: Generation, size: int) -> Chunk:
        start, tokens = self._read[generation], generation.tokens
        return Chunk(generation, start, tokens[start : start + size], len(tokens))
