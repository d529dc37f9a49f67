"""Attention within each of several texts that lie end to end, shortest first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.nn.functional import scaled_dot_product_attention

from .hardware import Hardware, Tensor
from .pipeline import runs


@dataclass(frozen=True)
class _Group:
    """Texts that share one call."""

    texts: slice
    tokens: slice
    longest: int
    padded: Tensor = None
    """If their lengths differ: the token for each padded place, and the two tensors below."""
    unpadded: Tensor = None
    mask: Tensor = None


class Attention:
    def __init__(self, lengths: Any, heads: int, hardware: Hardware, padding: float) -> None:
        """`padding` is how many tokens one call may waste, for the sake of making fewer calls."""
        self._heads = heads
        starts = np.concatenate([[0], np.cumsum(lengths)]).tolist()
        self._groups = [
            _group(part, slice(starts[part.start], starts[part.stop]), lengths[part], hardware)
            for part in runs(lengths.tolist(), float("inf"), padding)
        ]

    def __call__(self, queries: Tensor, pairs: Tensor, *, first_only: bool = False) -> Tensor:
        """`pairs` has each token's key and value. `queries` has a row for each token, or text."""
        out = queries.new_empty(queries.shape)
        for group in self._groups:
            rows = group.texts if first_only else group.tokens
            query, pair = queries[rows], pairs[group.tokens]
            if group.mask is not None:
                query, pair = query if first_only else query[group.padded], pair[group.padded]
            count = group.texts.stop - group.texts.start
            head = (self._heads, queries.shape[1] // self._heads)
            key, value = pair.view(count, group.longest, 2, *head).permute(2, 0, 3, 1, 4).unbind()
            by_head = query.view(count, -1, *head).transpose(1, 2)
            mixed = scaled_dot_product_attention(by_head, key, value, attn_mask=group.mask)
            mixed = mixed.transpose(1, 2).reshape(-1, queries.shape[1])
            out[rows] = mixed if first_only or group.mask is None else mixed[group.unpadded]
        if rows.stop < len(out):
            out[rows.stop :] = 0  # The filler.
        return out


def _group(texts: slice, tokens: slice, lengths: Any, hardware: Hardware) -> _Group:
    longest = int(lengths[-1])
    if lengths[0] == longest:
        return _Group(texts, tokens, longest)
    places = np.arange(longest)
    real = places < lengths[:, None]
    # Padding repeats its text's first token, and the mask hides it.
    padded = (np.cumsum(lengths) - lengths)[:, None] + places * real
    arrays = (padded.ravel(), np.flatnonzero(real), real[:, None, None])
    return _Group(texts, tokens, longest, *map(hardware.tensor, arrays))
