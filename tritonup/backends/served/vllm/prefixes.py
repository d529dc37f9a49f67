"""What the model computed for the beginnings of recent sequences, for others that begin alike."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

PAGE = 16
"""Tokens are kept and reused in pages of this many."""

Page = Any
"""The network's memory of those tokens."""


def extend_names(names: list[bytes], tokens: Sequence[int]) -> list[bytes]:
    """Name each whole page that `names` lacks, by a digest of all the tokens up to its end."""
    for start in range(len(names) * PAGE, len(tokens) - PAGE + 1, PAGE):
        own = array("q", tokens[start : start + PAGE]).tobytes()
        names.append(hashlib.sha256(b"".join([*names[-1:], own])).digest())
    return names


class Prefixes:
    """The pages used last. A page always outlasts those after it, which are useless without it."""

    def __init__(self, tokens: int) -> None:
        self.room = tokens // PAGE
        self._pages: OrderedDict[bytes, Page] = OrderedDict()

    def find(self, names: Sequence[bytes]) -> list[Page]:
        """The first pages of a sequence, as far as they are here."""
        return list(map(self._pages.__getitem__, takewhile(self._pages.__contains__, names)))

    def keep(self, names: Sequence[bytes], copy: Callable[[range], Sequence[Page]]) -> None:
        """Keep a sequence's first pages. `copy` gives those with the numbers asked for."""
        names = names[: self.room]
        known = len(self.find(names))
        self._renew(names[:known])
        while len(self._pages) + len(names) - known > self.room:
            self._pages.popitem(last=False)
        if known < len(names):
            self._pages.update(zip(names[known:], copy(range(known, len(names))), strict=True))
            self._renew(names)

    def clear(self) -> None:
        self._pages.clear()

    def _renew(self, names: Sequence[bytes]) -> None:
        for name in reversed(names):
            self._pages.move_to_end(name)
