"""The keys and values of the running sequences, laid out so that many share an attention call."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .prefixes import PAGE, Page
from .scheduler import Chunk, capacity


@dataclass(frozen=True)
class Layout:
    """The (heads, width) of each cached tensor: a layer's keys, its values, the next layer's..."""

    shapes: Sequence[tuple[int, int]]
    dtype: Any
    device: Any

    @property
    def sizes(self) -> list[int]:
        """How many numbers a token has in each tensor."""
        return [heads * width for heads, width in self.shapes]

    @property
    def bytes_per_token(self) -> int:
        return int(sum(self.sizes) * self.dtype.itemsize)


class Shelf:
    """Sequences of similar length, a row each, in tensors of [row, head, position, width]."""

    def __init__(self, layout: Layout, length: int, rows: int) -> None:
        self.length = length
        self.owners: list[Hashable] = []
        self.tensors = [
            torch.empty(rows, heads, length, width, dtype=layout.dtype, device=layout.device)
            for heads, width in layout.shapes
        ]

    def add(self, owner: Hashable, source: "Shelf | None") -> None:
        """Give `owner` the next row, holding what it had on `source`."""
        row = len(self.owners)
        if row == len(self.tensors[0]):
            self._resize(row + max(1, row // 2))
        self.owners.append(owner)
        # Masked positions are still multiplied by zero, so they must not hold a stray NaN.
        for tensor in self.tensors:
            tensor[row].zero_()
        if source is not None:
            old_row = source.owners.index(owner)
            for tensor, old in zip(self.tensors, source.tensors, strict=True):
                tensor[row, :, : source.length] = old[old_row]

    def remove(self, owner: Hashable) -> None:
        """Close the gap with the last row."""
        row, last = self.owners.index(owner), len(self.owners) - 1
        if row != last:
            self.owners[row] = self.owners[last]
            for tensor in self.tensors:
                tensor[row] = tensor[last]
        self.owners.pop()
        if 0 < last <= len(self.tensors[0]) // 3:
            self._resize(last + last // 2)

    def span(self, owner: Hashable, start: int, end: int) -> list[Any]:
        """Views of those positions of a sequence, each [position, head, width]."""
        row = self.owners.index(owner)
        return [tensor[row, :, start:end].transpose(0, 1) for tensor in self.tensors]

    def _resize(self, rows: int) -> None:
        used = len(self.owners)
        for index, old in enumerate(self.tensors):  # One at a time, to keep the peak low.
            self.tensors[index] = old.new_empty(rows, *old.shape[1:])
            self.tensors[index][:used] = old[:used]


class Cache:
    """A sequence reads its prompt on a shelf of its own, then joins those of its capacity."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._shared: dict[int, Shelf] = {}
        self._homes: dict[Hashable, Shelf] = {}

    def arrange(self, chunks: Sequence[Chunk]) -> list[tuple[Shelf, list[Chunk]]]:
        """Make room for the chunks, and group them by shelf in the order of its rows."""
        by_owner = {chunk.owner: chunk for chunk in chunks}
        for chunk in chunks:
            length, home = capacity(chunk.total), self._homes.get(chunk.owner)
            if len(chunk.tokens) == 1 and chunk.start + 1 == chunk.total:
                if length not in self._shared:  # The first to come brings its own, if that fits.
                    fitting = home if home and home.length == length else None
                    self._shared[length] = fitting or Shelf(self._layout, length, rows=1)
                self._move(chunk.owner, self._shared[length])
            elif home is None:
                self._move(chunk.owner, Shelf(self._layout, length, rows=1))
            if chunk.reused:
                for own, kept in self._pairs(chunk.owner, chunk.start, torch.cat([*chunk.reused])):
                    own.copy_(kept)
        shelves = dict.fromkeys(self._homes[chunk.owner] for chunk in chunks)
        return [(shelf, [by_owner[owner] for owner in shelf.owners]) for shelf in shelves]

    def copy_pages(self, owner: Hashable, numbers: range) -> list[Page]:
        """Each is [position, every tensor's numbers], in memory of its own."""
        layout = self._layout
        shape = len(numbers) * PAGE, sum(layout.sizes)
        pages = torch.empty(shape, dtype=layout.dtype, device=layout.device)
        for own, kept in self._pairs(owner, numbers.stop * PAGE, pages):
            kept.copy_(own)
        return [page.clone() for page in pages.split(PAGE)]

    def forget(self, owner: Hashable) -> None:
        if shelf := self._homes.pop(owner, None):
            shelf.remove(owner)
            if not shelf.owners and self._shared.get(shelf.length) is shelf:
                del self._shared[shelf.length]

    def _pairs(self, owner: Hashable, end: int, pages: Any) -> list[tuple[Any, Any]]:
        """Views that match, of a sequence's positions before `end` and of pages laid end to end."""
        span = self._homes[owner].span(owner, end - len(pages), end)
        parts = pages.split(self._layout.sizes, 1)
        return [(own, part.view(own.shape)) for own, part in zip(span, parts, strict=True)]

    def _move(self, owner: Hashable, shelf: Shelf) -> None:
        home = self._homes.get(owner)
        if home is not shelf:
            shelf.add(owner, home)
            self.forget(owner)
            self._homes[owner] = shelf
