"""BERT and its relatives, over texts laid end to end.

This gives transformers' answers from transformers' weights, but its layers see no padding, so a
long text does not multiply the cost of the short ones in its batch.
"""

import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .attention import Attention
from .hardware import Hardware, Layer, Tensor
from .stages import OFFSET_POSITIONS
from .tokenizer import Tokens

# Query, key, value, their mix and its norm; then the feed-forward layers and their norm.
_BERT = attrgetter(
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.output.dense", "attention.output.LayerNorm"),
    *("intermediate.dense", "output.dense", "output.LayerNorm"),
)
_DISTILBERT = attrgetter(
    *("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    *("attention.out_lin", "sa_layer_norm"),
    *("ffn.lin1", "ffn.lin2", "output_layer_norm"),
)
_FAMILY = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert")
_GPU_ATTENTION_PADDING = 8192  # A GPU takes longer to start a small call than to make it.


def is_bert(model: Any) -> bool:
    config = model.config
    return (
        type(model).__module__.startswith("transformers.models.")  # Not the model's own code.
        and config.model_type in _FAMILY
        and getattr(config, "position_embedding_type", "absolute") == "absolute"
        and getattr(config, "hidden_act", getattr(config, "activation", "")) == "gelu"
        and not getattr(config, "is_decoder", False)
        and not getattr(config, "quantization_config", None)
    )


class Bert:
    padding = float("inf")

    def __init__(self, model: Any, hardware: Hardware) -> None:
        config, base = model.config, model.base_model
        self._hardware, self._heads = hardware, config.num_attention_heads
        self._embeddings = base.embeddings
        self._pad = config.pad_token_id if config.model_type in OFFSET_POSITIONS else None
        distilled = config.model_type == "distilbert"
        layers = (base.transformer if distilled else base.encoder).layer
        parts = _DISTILBERT if distilled else _BERT
        self._blocks = [_Block(parts(layer), hardware) for layer in layers]
        self._head = _head(model) if model is not base else []
        self.attention_padding = _GPU_ATTENTION_PADDING if hardware.is_gpu else 0

    def states(self, texts: Sequence[Tokens]) -> Tensor:
        """A row for each token."""
        return self._encode(texts, first_only=False)[: sum(len(text.ids) for text in texts)]

    def first_states(self, texts: Sequence[Tokens]) -> Tensor:
        """A row for each text's first token."""
        return self._encode(texts, first_only=True)

    def logits(self, texts: Sequence[Tokens]) -> Tensor:
        x = self.first_states(texts)[:, None]
        for layer in self._head:
            x = layer(x)
        return x.view(len(texts), -1)

    def _encode(self, texts: Sequence[Tokens], *, first_only: bool) -> Tensor:
        lengths = np.array([len(text.ids) for text in texts])
        starts = np.cumsum(lengths) - lengths
        attention = Attention(lengths, self._heads, self._hardware, self.attention_padding)
        # Every copy to the GPU comes first, since each waits for the work before it.
        firsts = self._hardware.tensor(starts) if first_only else None
        x = self._embed(texts, lengths, starts)
        for block in self._blocks[:-1]:
            x = block(x, attention)
        return self._blocks[-1](x, attention, firsts)

    def _embed(self, texts: Sequence[Tokens], lengths: Any, starts: Any) -> Tensor:
        count, tables = int(lengths.sum()), self._embeddings
        table = np.zeros((3, self._hardware.rows_for(count)), np.int64)
        ids, places, types = table[:, :count]
        ids[:] = np.fromiter(itertools.chain.from_iterable(t.ids for t in texts), np.int64, count)
        if self._pad is None:
            places[:] = np.arange(count) - np.repeat(starts, lengths)
        else:  # Such a model counts from after its padding token, and skips any in the text.
            real = ids != self._pad
            counted = np.cumsum(real)
            places[:] = (counted - np.repeat((counted - real)[starts], lengths)) * real + self._pad
        by_type = getattr(tables, "token_type_embeddings", None)
        if by_type is not None and texts[0].types is not None:
            types[:] = np.fromiter(itertools.chain(*(t.types or () for t in texts)), np.int64)
        # On a GPU, an index past its table would end every later call too.
        if by_type is not None and types.max() >= by_type.num_embeddings:
            raise ValueError("The tokenizer gives token types that the model does not have.")
        ids, places, types = self._hardware.tensor(table)
        x = tables.word_embeddings(ids).add_(tables.position_embeddings(places))
        return tables.LayerNorm(x if by_type is None else x.add_(by_type(types)))


class _Block:
    def __init__(self, parts: Sequence[Any], hardware: Hardware) -> None:
        query, key, value, mix, self._norm1, up, down, self._norm2 = parts
        self._query, self._pairs = hardware.product(query), hardware.product(key, value)
        self._mix, self._down = hardware.product(mix), hardware.product(down)
        self._up = hardware.product(up, gelu=True)
        self._narrow = hardware.product_type

    def __call__(self, x: Tensor, attention: Attention, keep: Tensor = None) -> Tensor:
        """Transform the tokens `x`, or only those at the indices `keep`."""
        narrow = x.to(self._narrow)
        pairs = self._pairs(narrow).to(x.dtype)
        if keep is not None:
            x, narrow = x[keep], narrow[keep]
        attended = attention(self._query(narrow).to(x.dtype), pairs, first_only=keep is not None)
        x = self._norm1(x.add_(self._mix(attended)))
        return self._norm2(x.add_(self._down(self._up(x))))


def _head(model: Any) -> list[Layer]:
    """A classifier's last layers, which read only the first token."""
    if model.config.model_type == "distilbert":
        return [model.pre_classifier, lambda x: x.relu(), model.classifier]
    if model.config.model_type == "bert":
        return [model.base_model.pooler, model.classifier]
    return [model.classifier]
