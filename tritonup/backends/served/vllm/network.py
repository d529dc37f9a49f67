"""Runs a transformers model on many sequences at once, laid end to end without padding.

Only attention mixes tokens, so the model's own code serves for all else, in any architecture that
takes its attention function from `AttentionInterface`.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from .cache import Cache, Layout, Shelf
from .sampler import Logits
from .scheduler import Chunk


class PackedNetwork:
    def __init__(self, model: Any) -> None:
        self._model, self._device = model, model.device
        self._name = f"tritonup_{id(self)}"  # The registry is shared by the whole process.
        self._groups: list[_Group] = []
        self._layer = 0
        self.layout = self._probe()
        self._cache = Cache(self.layout)
        AttentionInterface.register(self._name, self._attend)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def forward(self, chunks: Sequence[Chunk]) -> Sequence[Logits]:
        tokens: list[int] = []
        positions: list[int] = []
        lasts: dict[Hashable, int] = {}
        for shelf, members in self._cache.arrange(chunks):
            self._groups.append(_Group(shelf, members, len(tokens)))
            for chunk in members:
                tokens += chunk.tokens
                positions += range(chunk.start, chunk.start + len(chunk.tokens))
                lasts[chunk.owner] = len(tokens) - 1
        try:
            return list(self._call(tokens, positions, [lasts[chunk.owner] for chunk in chunks]))
        finally:
            self._groups = []

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def forget(self, owner: Hashable) -> None:
        self._cache.forget(owner)

    def reset(self) -> None:
        self._cache, self._groups = Cache(self.layout), []

    def _call(self, tokens: list[int], positions: list[int], wanted: list[int]) -> Any:
        self._layer = 0
        output = self._model(
            input_ids=torch.tensor([tokens], device=self._device),
            position_ids=torch.tensor([positions], device=self._device),
            logits_to_keep=torch.tensor(wanted, device=self._device),
            use_cache=False,
        )
        return output.logits[0].float().cpu().numpy()

    def _attend(
        self, module: Any, query: Any, key: Any, value: Any, *_: Any, **options: Any
    ) -> tuple[Any, None]:
        """Takes [1, head, token, width] and returns [1, token, head, width]."""
        new = [tensor[0].transpose(0, 1).to(self.layout.dtype) for tensor in (query, key, value)]
        window, scale = options.get("sliding_window"), options.get("scaling")
        parts = [group.attend(self._layer, new, window, scale) for group in self._groups]
        self._layer += 1
        return (parts[0] if len(parts) == 1 else torch.cat(parts))[None].to(query.dtype), None

    def _probe(self) -> Layout:
        """Learn the shapes to cache by a trial; refuse a model that mixes tokens otherwise."""
        seen: list[Any] = []

        def record(module: Any, query: Any, key: Any, value: Any, *_: Any, **options: Any) -> Any:
            if options.get("s_aux") is None:  # Attention sinks would be silently dropped.
                seen.extend((key, value))
            return query.new_zeros(1, query.shape[2], query.shape[1], value.shape[3]), None

        config = self._model.config.get_text_config()
        kinds = set(getattr(config, "layer_types", None) or ())
        plain = kinds <= {"full_attention", "sliding_attention"}
        stateful = getattr(self._model, "_is_stateful", False)
        if plain and not stateful and self._model.is_backend_compatible():
            AttentionInterface.register(self._name, record)
            self._model.set_attn_implementation(self._name)
            with torch.inference_mode():
                self._call([0], [0], [0])
        if len(seen) != 2 * config.num_hidden_layers:
            raise ValueError(
                f"The portable engine cannot batch {type(self._model).__name__}, whose layers are "
                "not all plain attention. Deploy it to a GPU with NVIDIA's vLLM image."
            )
        # On a CPU, attention for one new token is faster in float32, twice so in a long context.
        dtype = torch.float32 if self._device.type == "cpu" else seen[0].dtype
        return Layout([(t.shape[1], t.shape[3]) for t in seen], dtype, self._device)


class _Group:
    """The chunks on one shelf: one token of each of many sequences, or many tokens of one."""

    def __init__(self, shelf: Shelf, chunks: list[Chunk], offset: int) -> None:
        self._shelf, self._rows, self._size = shelf, len(chunks), len(chunks[0].tokens)
        self._span = slice(offset, offset + self._rows * self._size)
        self._end = max(chunk.start for chunk in chunks) + self._size
        device = shelf.tensors[0].device
        starts = torch.tensor([[chunk.start] for chunk in chunks], device=device)
        self._positions = starts + torch.arange(self._size, device=device)  # [row, token]
        self._row_index = torch.arange(self._rows, device=device)[:, None]
        self._masks: dict[int | None, Any] = {}

    def attend(self, layer: int, new: list[Any], window: int | None, scale: float | None) -> Any:
        """Cache this group's part of the new keys and values; tensors are [token, head, width]."""
        query, *fresh = (t[self._span].unflatten(0, (self._rows, self._size)) for t in new)
        past = []
        for cached, part in zip(self._shelf.tensors[2 * layer : 2 * layer + 2], fresh, strict=True):
            cached[self._row_index, :, self._positions] = part
            past.append(cached[: self._rows, :, : self._end])
        mask, heads = self._mask(window), query.shape[2]
        if self._size == 1:
            # Heads that share keys pose as several queries of one head, to read the cache once.
            query = query.reshape(self._rows, past[0].shape[1], -1, query.shape[3])
            out = scaled_dot_product_attention(query, *past, attn_mask=mask, scale=scale)
            return out.reshape(self._rows, heads, -1)
        out = scaled_dot_product_attention(
            query.transpose(1, 2), *past, attn_mask=mask, scale=scale, enable_gqa=True
        )
        return out[0].transpose(0, 1)

    def _mask(self, window: int | None) -> Any:
        if window not in self._masks:
            places = torch.arange(self._end, device=self._positions.device)
            back = self._positions[:, None, :, None] - places
            hidden = (back < 0) | (back >= (window or self._end))
            mask = self._shelf.tensors[0].new_zeros(hidden.shape)
            self._masks[window] = mask.masked_fill_(hidden, float("-inf"))
        return self._masks[window]
