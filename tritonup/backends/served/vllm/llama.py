"""Llama's forward pass on a CPU, in fewer operations than transformers takes.

Only the matrix products run in the weights' type. The sums and norms between them are float32.
"""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch.nn.functional import rms_norm

from .products import Product, product

Attend = Callable[[Any, Any, Any], Any]
"""From the next layer's queries, keys and values to its result, all [token, head, width]."""


def is_plain_llama(model: Any) -> bool:
    """Whether `Llama` computes what this model does."""
    return (
        type(model) is transformers.LlamaForCausalLM
        and model.config.hidden_act == "silu"
        and not getattr(model.config, "quantization_config", None)
    )


class Llama:
    """Takes the model apart as it goes, so that the weights are not held twice."""

    def __init__(self, model: Any) -> None:
        body = model.model
        self._words, self._rotary = body.embed_tokens.weight, body.rotary_emb
        self._norm = _norm(body.norm)
        self._head = product(model.lm_head.weight, None)
        del model.lm_head
        self._blocks = [_Block(body.layers.pop(0)) for _ in range(len(body.layers))]

    def __call__(self, tokens: Any, positions: Any, wanted: Any, attend: Attend) -> Any:
        """The logits after the tokens at the indices `wanted`."""
        x = self._words[tokens].float()
        cos, sin = (each[0].chunk(2, -1)[0] for each in self._rotary(x, positions[None]))
        turns = torch.complex(cos, sin)[:, None]
        for block in self._blocks:
            block.add_to(x, turns, attend)
        return self._head(self._norm(x[wanted]))


class _Block:
    def __init__(self, layer: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._width = attention.head_dim
        parts = (attention.q_proj, attention.k_proj, attention.v_proj)
        self._heads = [part.out_features // self._width for part in parts]
        bias = None if parts[0].bias is None else self._joined(*(part.bias for part in parts))
        self._project = product(self._joined(*(part.weight for part in parts)), bias)
        self._mix = product(attention.o_proj.weight, attention.o_proj.bias)
        self._gate = product(mlp.gate_proj.weight, mlp.gate_proj.bias, silu=True)
        self._up = product(mlp.up_proj.weight, mlp.up_proj.bias)
        self._down = product(mlp.down_proj.weight, mlp.down_proj.bias)
        self._norm1 = _norm(layer.input_layernorm)
        self._norm2 = _norm(layer.post_attention_layernorm)

    def add_to(self, x: Any, turns: Any, attend: Attend) -> None:
        narrow = self._project(self._norm1(x))
        heads = narrow.float().view(len(x), -1, self._width)
        pairs = torch.view_as_complex(heads.view(len(x), -1, self._width // 2, 2))
        pairs[:, : -self._heads[2]].mul_(turns)
        attended = attend(*heads.to(narrow.dtype).split(self._heads, 1))
        x.add_(self._mix(attended.flatten(1)))
        normed = self._norm2(x)
        x.add_(self._down(self._gate(normed).mul_(self._up(normed))))

    def _joined(self, query: Any, key: Any, value: Any) -> Any:
        """One product's rows. Those that rotate together come side by side, as complex numbers."""
        halves = (each.unflatten(0, (-1, 2, self._width // 2)) for each in (query, key))
        return torch.cat([*(each.transpose(1, 2).flatten(0, 2) for each in halves), value])


def _norm(layer: Any) -> Product:
    """From float32 to the products' type."""
    weight, epsilon, dtype = layer.weight.float(), layer.variance_epsilon, layer.weight.dtype
    return lambda x: rms_norm(x, weight.shape, weight, epsilon).to(dtype)
