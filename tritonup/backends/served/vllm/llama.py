"""The forward pass of Llama and its close relatives, in fewer operations than transformers takes.

Only the matrix products run in the weights' type. The sums and norms between them are float32.
"""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch.nn.functional import pad, rms_norm

from .products import Products

Attend = Callable[..., Any]
"""From the next layer's queries, keys, values and `window` to its result: [token, head, width]."""

_LANES = 8
_FAMILY = ("llama", "mistral", "qwen2", "qwen3")


def is_of_the_family(config: Any) -> bool:
    return (
        config.model_type in _FAMILY
        and config.hidden_act == "silu"
        and not getattr(config, "quantization_config", None)
        and not getattr(config, "auto_map", None)  # Code of its own.
    )


def is_plain_llama(model: Any) -> bool:
    """Whether `Llama` computes what this model does. It would leave out an adapter such as LoRA."""
    layers = (each for name, each in model.named_modules() if name.endswith(("_proj", "lm_head")))
    return is_of_the_family(model.config) and all(
        type(layer) is torch.nn.Linear for layer in layers
    )


class Llama:
    """Takes the model apart as it goes, so that the weights are not held twice."""

    def __init__(self, model: Any) -> None:
        body, products = model.model, Products(model)
        self.words, self._rotary = body.embed_tokens.weight, body.rotary_emb
        self.norm = Norm(body.norm.weight, body.norm.variance_epsilon)
        self.head = products.make(model.lm_head.weight, None)
        if model.lm_head.weight is self.words and self.head.has_plain_weight:
            self.words = self.head.weight
        del model.lm_head, body.embed_tokens
        layers = (body.layers.pop(0) for _ in range(len(body.layers)))
        self.blocks: list[Block] = []
        # Few, because each thread holds its layer twice.
        with ThreadPoolExecutor(min(torch.get_num_threads(), 4)) as pool:
            make_each = pool.map if products.are_slow_to_make else map
            for block in make_each(partial(Block, products=products), layers):
                self.blocks.append(block)
                _release_freed_memory()

    def __call__(self, tokens: Any, positions: Any, wanted: Any, attend: Attend) -> Any:
        """The logits after the tokens at the indices `wanted`."""
        by_columns = self.head.by_columns(len(tokens))
        # Tokens then lie across the processor's vectors, and a part of one costs more than a whole.
        spare = (0, -len(tokens) % _LANES if by_columns else 0)
        x, turns = self.words[pad(tokens, spare)].float(), self.turns(pad(positions, spare))
        if by_columns:  # Sums of tensors that are stored alike are far faster.
            x = x.T.contiguous().T
        for block in self.blocks:
            block.add_to(x, turns, attend)
        return self.head(self.norm(x[wanted]).to(self.head.dtype))

    def turns(self, positions: Any) -> Any:
        """The rotation for each position, as complex numbers of [token, 1, width / 2]."""
        tables = self._rotary(self.norm.weight, positions[None])
        return torch.complex(*(each[0].chunk(2, -1)[0] for each in tables))[:, None]


class Norm:
    def __init__(self, weight: Any, epsilon: float) -> None:
        self.weight, self.epsilon = weight.float(), epsilon

    def __call__(self, x: Any) -> Any:
        return rms_norm(x, self.weight.shape, self.weight, self.epsilon)


class Block:
    def __init__(self, layer: Any, products: Products) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.width = attention.head_dim
        parts = (attention.q_proj, attention.k_proj, attention.v_proj)
        self.heads = [part.out_features // self.width for part in parts]
        self.window = _window(attention)
        bias = None if parts[0].bias is None else self._joined(*(part.bias for part in parts))
        self.project = products.make(self._joined(*(part.weight for part in parts)), bias)
        self.mix = products.make(attention.o_proj.weight, attention.o_proj.bias)
        self.gate = products.make(mlp.gate_proj.weight, mlp.gate_proj.bias, silu=True)
        self.up = products.make(mlp.up_proj.weight, mlp.up_proj.bias)
        self.down = products.make(mlp.down_proj.weight, mlp.down_proj.bias)
        self.norm1, self.norm2 = (
            Norm(each.weight, each.variance_epsilon)
            for each in (layer.input_layernorm, layer.post_attention_layernorm)
        )
        # Qwen3 also norms each query and each key.
        own = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else ()
        self.head_norms = [Norm(self._paired(each.weight), each.variance_epsilon) for each in own]

    def add_to(self, x: Any, turns: Any, attend: Attend) -> None:
        dtype = self.project.dtype
        projected = self.project(self.norm1(x).to(dtype))
        heads = projected.float().contiguous().view(len(x), -1, self.width)
        if self.head_norms:
            self.norm_heads(heads)
        self.rotating(heads).mul_(turns)
        attended = attend(*heads.to(dtype).split(self.heads, 1), window=self.window).flatten(1)
        if spare := len(x) - len(attended):
            attended = pad(attended, (0, 0, 0, spare))
        x.add_(self.mix(attended))
        normed = self.norm2(x).to(dtype)
        x.add_(self.down(self.gate(normed).mul_(self.up(normed))))

    def norm_heads(self, heads: Any) -> None:
        for norm, part in zip(self.head_norms, heads.split(self.heads, 1), strict=False):
            part.copy_(norm(part))

    def rotating(self, heads: Any) -> Any:
        """A view of the queries and keys as complex numbers."""
        return torch.view_as_complex(heads.unflatten(2, (-1, 2)))[:, : -self.heads[2]]

    def _joined(self, query: Any, key: Any, value: Any) -> Any:
        """One product's rows."""
        return torch.cat([self._paired(query), self._paired(key), value])

    def _paired(self, rows: Any) -> Any:
        """Rows that rotate together come side by side, as the halves of a complex number."""
        return rows.unflatten(0, (-1, 2, self.width // 2)).transpose(1, 2).flatten(0, 2)


def _release_freed_memory() -> None:
    """glibc would keep the memory of the weights that were copied."""
    ctypes.CDLL(None).malloc_trim(0)


def _window(attention: Any) -> int | None:
    """How far back a layer looks. Qwen's layers each say so, and Mistral's config does."""
    holder = attention.config if type(attention).__name__ == "MistralAttention" else attention
    return getattr(holder, "sliding_window", None)
