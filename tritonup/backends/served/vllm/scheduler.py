"""Continuous batching: every step is planned afresh, so sequences join and leave at any token."""

import math
import traceback
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from .generation import Generation
from .prefixes import PAGE, Page, Prefixes, extend_names
from .sampler import Logits


@dataclass(frozen=True)
class Chunk:
    """Tokens of one sequence for the model to read, which follow `start` that it has read."""

    owner: Hashable
    start: int
    tokens: list[int]
    total: int
    """How long the sequence is, counting the tokens that must wait for a later step."""
    reused: Sequence[Page] = ()
    """Pages from another sequence, which end at `start`, and stand in for reading their tokens."""


class Network(Protocol):
    """A language model that remembers what it has read of each sequence."""

    def forward(self, chunks: Sequence[Chunk]) -> Sequence[Logits]:
        """The logits after each chunk. A sequence that is generating comes in every call."""

    def copy_pages(self, owner: Hashable, numbers: range) -> Sequence[Page]:
        """What it remembers of those pages of the sequence."""

    def forget(self, owner: Hashable) -> None: ...

    def reset(self) -> None:
        """Forget every sequence, from whatever state a failure left."""


@dataclass(frozen=True)
class Limits:
    sequences: int
    prompt_tokens_per_step: int
    cached_tokens: int
    kept_tokens: int = 0
    """How many are kept for sequences that begin alike, beside those of the running ones."""


def capacity(tokens: int) -> int:
    """The room that a sequence of this length takes in the cache: a power of two."""
    return max(128, 1 << (tokens - 1).bit_length())


class Scheduler:
    def __init__(self, network: Network, limits: Limits) -> None:
        self._network, self._limits = network, limits
        self._read: dict[Generation, int] = {}  # Oldest first: how many tokens the network has.
        self._names: dict[Generation, list[bytes]] = {}
        self._prefixes = Prefixes(limits.kept_tokens)

    def add(self, generation: Generation) -> None:
        self._read[generation] = 0

    def remove(self, generation: Generation) -> None:
        self._names.pop(generation, None)
        if self._read.pop(generation, 0):
            self._network.forget(generation)

    def clear(self) -> None:
        self._read, self._names = {}, {}
        self._prefixes.clear()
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

    def _plan(self, running: list[Generation]) -> dict[Generation, Chunk]:
        """What to read of each. Short prompts go first, yet the oldest never starves."""
        reused = {each: self._reusable(each) for each in running}
        starts = {each: start for each, (start, _) in reused.items()}
        unread = {each: len(each.tokens) - starts[each] for each in running}
        sizes = {each: 1 for each in running if unread[each] == 1}
        prompts = [each for each in running if unread[each] > 1]
        budget = self._limits.prompt_tokens_per_step
        turns = [(each, max(1, budget // 2)) for each in prompts[:1]]
        turns += [(each, budget) for each in sorted(prompts, key=unread.__getitem__)]
        coming: set[bytes] = set()
        for each, most in turns:
            if not budget:
                break
            names = self._page_names(each, len(each.tokens) - 1)[starts[each] // PAGE :]
            if each not in sizes and coming.intersection(names[:1]):
                continue  # Another reads the same tokens now, and the next step reuses them.
            more = min(unread[each] - sizes.get(each, 0), most, budget)
            sizes[each], budget = sizes.get(each, 0) + more, budget - more
            coming.update(names[: (starts[each] % PAGE + sizes[each]) // PAGE])
        return {each: _chunk(each, size, *reused[each]) for each, size in sizes.items()}

    def _reusable(self, generation: Generation) -> tuple[int, Sequence[Page]]:
        """Where reading can go on, and the kept pages that lead there from where it stands."""
        read, last = self._read[generation], len(generation.tokens) - 1
        if read < last:  # The last token is always read, since pages hold no logits.
            pages = self._prefixes.find(self._page_names(generation, last))
            if len(pages) * PAGE > read:
                return len(pages) * PAGE, pages[read // PAGE :]
        return read, ()

    def _page_names(self, generation: Generation, tokens: int) -> list[bytes]:
        """Of the whole pages within that many tokens, as far as they could be kept."""
        names = extend_names(self._names.setdefault(generation, []), generation.tokens)
        return names[: min(tokens // PAGE, self._prefixes.room)]

    def _run(self, plan: dict[Generation, Chunk]) -> None:
        rows = None
        with suppress(Exception):  # Not `except`, in which the failed pass would keep its memory.
            rows = self._network.forward(list(plan.values()))
        if rows is None:
            self._find_fault(list(plan))
            return
        for (generation, chunk), logits in zip(plan.items(), rows, strict=True):
            self._read[generation] = chunk.start + len(chunk.tokens)
            if self._read[generation] == len(generation.tokens):
                try:
                    generation.advance(logits)
                except Exception as error:
                    generation.error = error
            # An answer is kept too, because the next turn of a chat begins with it.
            due = generation.finish_reason or chunk.start < generation.prompt_length
            # An overflow spreads to the earlier tokens of its chunk, whatever the mask says.
            if due and math.isfinite(logits.max()):
                self._keep(generation, 0 if generation.finish_reason else chunk.start)

    def _keep(self, generation: Generation, start: int) -> None:
        """Unless the pages before `start` are gone: long prompts would push each other out."""
        names = self._page_names(generation, self._read[generation])
        if not names or len(self._prefixes.find(names)) < min(start // PAGE, len(names)):
            return
        try:
            self._prefixes.keep(names, partial(self._network.copy_pages, generation))
        except (MemoryError, RuntimeError):  # No request may fail for want of room for a copy.
            self._prefixes.clear()

    def _find_fault(self, suspects: list[Generation]) -> None:
        """After a failed step, take each sequence one token further alone: only the bad fail."""
        self._prefixes.clear()  # The step may have run out of memory.
        self._network.reset()
        self._read = dict.fromkeys(self._read, 0)
        for generation in suspects:
            try:
                while self._read[generation] < len(generation.tokens):
                    size = self._limits.prompt_tokens_per_step
                    chunk = _chunk(generation, size, self._read[generation])
                    (logits,) = self._network.forward([chunk])
                    self._read[generation] += len(chunk.tokens)
                generation.advance(logits)
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # The next one needs that memory.
                generation.error = error
            self._network.reset()
            self._read[generation] = 0


def _chunk(generation: Generation, size: int, start: int, reused: Sequence[Page] = ()) -> Chunk:
    tokens = generation.tokens
    return Chunk(generation, start, tokens[start : start + size], len(tokens), reused)
