"""Runs a transformers model on many sequences at once, laid end to end without padding.

Only attention mixes tokens, so the model's own code serves for all else, in any architecture that
takes its attention function from `AttentionInterface`. Llama has a faster pass of its own.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from transformers import AttentionInterface

from .attention import Group, LoneGroup
from .cache import Cache, Layout, Shelf
from .llama import Llama, is_plain_llama
from .lone_token import LoneToken
from .prefixes import Page
from .products import repack
from .sampler import Logits
from .scheduler import Chunk


class PackedNetwork:
    def __init__(self, model: Any) -> None:
        self._model, self._device = model, model.device
        self._name = f"tritonup_{id(self)}"  # The registry is shared by the whole process.
        self._groups: list[Group | LoneGroup] = []
        self._layer = 0
        self._llama: Llama | None = None
        self._lone: LoneToken | None = None
        if is_plain_llama(model):
            self._llama = llama = Llama(model)
            shapes = [(heads, block.width) for block in llama.blocks for heads in block.heads[1:]]
            self.layout = Layout(shapes, llama.head.dtype, self._device)
            if self._device.type == "cpu":
                self._lone = LoneToken(llama)
        else:
            repack(model)
            self.layout = self._probe()
            AttentionInterface.register(self._name, self._attend_for_transformers)
        self._cache = Cache(self.layout)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def forward(self, chunks: Sequence[Chunk]) -> Sequence[Logits]:
        shelves = self._cache.arrange(chunks)
        try:
            if self._lone and len(chunks) == len(chunks[0].tokens) == 1:
                (token,), position = chunks[0].tokens, chunks[0].start
                self._groups, self._layer = [LoneGroup(shelves[0][0], position)], 0
                return list(self._lone(token, position, self._attend).numpy())
            return self._forward_many(chunks, shelves)
        finally:
            self._groups = []

    def _forward_many(
        self, chunks: Sequence[Chunk], shelves: list[tuple[Shelf, list[Chunk]]]
    ) -> Sequence[Logits]:
        tokens: list[int] = []
        positions: list[int] = []
        lasts: dict[Hashable, int] = {}
        for shelf, members in shelves:
            self._groups.append(Group(shelf, members, len(tokens)))
            for chunk in members:
                tokens += chunk.tokens
                positions += range(chunk.start, chunk.start + len(chunk.tokens))
                lasts[chunk.owner] = len(tokens) - 1
        return list(self._call(tokens, positions, [lasts[chunk.owner] for chunk in chunks]))

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def copy_pages(self, owner: Hashable, numbers: range) -> Sequence[Page]:
        return self._cache.copy_pages(owner, numbers)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def forget(self, owner: Hashable) -> None:
        self._cache.forget(owner)

    def reset(self) -> None:
        self._cache, self._groups = Cache(self.layout), []

    def _call(self, tokens: list[int], positions: list[int], wanted: list[int]) -> Any:
        self._layer = 0
        ids, places, keep = (
            torch.tensor(each, device=self._device) for each in (tokens, positions, wanted)
        )
        if self._llama:
            logits = self._llama(ids, places, keep, self._attend)
        else:
            logits = self._model(
                input_ids=ids[None], position_ids=places[None], logits_to_keep=keep, use_cache=False
            ).logits[0]
        # torch rearranges three dimensions on all threads, and two on only one.
        return logits.float()[None].contiguous()[0].cpu().numpy()

    def _attend(self, *new: Any, window: int | None = None, scale: float | None = None) -> Any:
        parts = [group.attend(self._layer, new, window, scale) for group in self._groups]
        self._layer += 1
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _attend_for_transformers(
        self, module: Any, query: Any, key: Any, value: Any, *_: Any, **options: Any
    ) -> tuple[Any, None]:
        """Takes [1, head, token, width] and returns [1, token, head, width]."""
        new = [tensor[0].transpose(0, 1).to(self.layout.dtype) for tensor in (query, key, value)]
        out = self._attend(*new, window=options.get("sliding_window"), scale=options.get("scaling"))
        return out[None].to(query.dtype), None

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
        return Layout([(t.shape[1], t.shape[3]) for t in seen], seen[0].dtype, self._device)
