"""Attention over the cache, for all the sequences of a shelf in one call."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from .cache import Shelf
from .scheduler import Chunk


class Group:
    """The chunks on one shelf: one token of each of many sequences, or many tokens of one."""

    def __init__(self, shelf: Shelf, chunks: list[Chunk], offset: int) -> None:
        self._shelf, self._rows, self._size = shelf, len(chunks), len(chunks[0].tokens)
        self._span = slice(offset, offset + self._rows * self._size)
        device, dtype = shelf.tensors[0].device, shelf.tensors[0].dtype
        # In bfloat16, a CPU's plain products are twice as fast, but only over whole rows.
        self._plain = self._size == 1 and device.type == "cpu" and dtype == torch.bfloat16
        longest = max(chunk.start for chunk in chunks) + self._size
        self._end = shelf.length if self._plain else longest
        starts = torch.tensor([[chunk.start] for chunk in chunks], device=device)
        self._positions = starts + torch.arange(self._size, device=device)  # [row, token]
        self._row_index = torch.arange(self._rows, device=device)[:, None]
        self._masks: dict[tuple[int | None, int], Any] = {}

    def attend(
        self, layer: int, new: Sequence[Any], window: int | None, scale: float | None
    ) -> Any:
        """Cache this group's part of the new keys and values; tensors are [token, head, width]."""
        query, *fresh = (t[self._span].unflatten(0, (self._rows, self._size)) for t in new)
        past = []
        for cached, part in zip(self._shelf.tensors[2 * layer : 2 * layer + 2], fresh, strict=True):
            cached[self._row_index, :, self._positions] = part
            past.append(cached[: self._rows, :, : self._end])
        # Heads that share keys pose as more queries of one head. That reads the cache once, and
        # a GPU's lean kernels do not take shared keys together with a mask.
        heads, shared = query.shape[2], past[0].shape[1]
        mask = self._mask(window, heads // shared if self._size > 1 else 1)
        query = query.transpose(1, 2).reshape(self._rows, shared, -1, query.shape[3])
        if self._plain:
            scores = mask.add(query @ past[0].mT, alpha=scale or query.shape[3] ** -0.5)
            out = scores.softmax(-1).to(query.dtype) @ past[1]
        else:
            out = scaled_dot_product_attention(query, *past, attn_mask=mask, scale=scale)
        return out.reshape(self._rows, heads, self._size, -1).transpose(1, 2).flatten(0, 1)

    def _mask(self, window: int | None, copies: int) -> Any:
        if (window, copies) not in self._masks:
            places = torch.arange(self._end, device=self._positions.device)
            back = self._positions.repeat(1, copies)[:, None, :, None] - places
            hidden = (back < 0) | (back >= (window or self._end))
            dtype = torch.float32 if self._plain else None
            mask = self._shelf.tensors[0].new_zeros(hidden.shape, dtype=dtype)
            self._masks[window, copies] = mask.masked_fill_(hidden, float("-inf"))
        return self._masks[window, copies]


class LoneGroup:
    """One token of one sequence, which needs no index and no mask."""

    def __init__(self, shelf: Shelf, position: int) -> None:
        # Views are quicker to make all at once than each between two products.
        self._places = [tensor[:1, :, position] for tensor in shelf.tensors]
        self._past = [tensor[:1, :, : position + 1] for tensor in shelf.tensors]

    def attend(
        self, layer: int, new: Sequence[Any], window: int | None, scale: float | None
    ) -> Any:
        query, key, value = new
        self._places[2 * layer].copy_(key)
        self._places[2 * layer + 1].copy_(value)
        keys, values = self._past[2 * layer : 2 * layer + 2]
        if window:
            keys, values = keys[:, :, -window:], values[:, :, -window:]
        shared = query.view(1, key.shape[1], -1, key.shape[2]).to(keys.dtype)
        return scaled_dot_product_attention(shared, keys, values, scale=scale).view_as(query)
