"""DistilBERT's forward pass over texts laid end to end.

It gives the answers of transformers' `DistilBertForSequenceClassification`, but spends nothing on
padding, so a long text does not multiply the cost of the short ones in its batch.
"""

import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional

Layer = Callable[[torch.Tensor], torch.Tensor]
Weights = dict[str, torch.Tensor]


class Classifier:
    def __init__(self, name: str, gpu: int | None, precision: str = "auto") -> None:
        self.device = "cuda:" + str(gpu) if gpu is not None and torch.cuda.is_available() else "cpu"
        dtype = product_type(precision, self.device)
        config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
        weights = load_file(hf_hub_download(name, "model.safetensors"), device=self.device)
        self.words = weights["distilbert.embeddings.word_embeddings.weight"]
        self.places = weights["distilbert.embeddings.position_embeddings.weight"]
        self.vocabulary, self.max_tokens = len(self.words), len(self.places)
        self.norm = norm(weights, "distilbert.embeddings.LayerNorm")
        self.blocks = [
            Block(weights, f"distilbert.transformer.layer.{number}", config["n_heads"], dtype)
            for number in range(config["n_layers"])
        ]
        self.pool = linear(weights, ["pre_classifier"], torch.float32)
        self.head = linear(weights, ["classifier"], torch.float32)

    @torch.inference_mode()
    def __call__(self, texts: list[list[int]]) -> Any:
        """Class probabilities, a row for each text."""
        count, tokens = len(texts), sum(map(len, texts))
        # oneDNN keeps kernels for a few hundred sizes. A filler of under 3% keeps the sizes few.
        if filler := -tokens % min(16, 2 ** max(0, tokens.bit_length() - 6)):
            texts = [*texts, [0] * filler]
        # Side by side, texts of one length share an attention call.
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        lengths = [len(texts[index]) for index in order]
        shapes = [(len(list(same)), length) for length, same in itertools.groupby(lengths)]
        ids = self.tensor([token for index in order for token in texts[index]])
        places = self.tensor([place for length in lengths for place in range(length)])
        firsts = self.tensor([0, *itertools.accumulate(lengths[:-1])])

        x = self.norm(self.words[ids] + self.places[places])
        for block in self.blocks[:-1]:
            x = block(x, shapes)
        # The head reads only each text's first token, so the last block computes no other.
        x = self.blocks[-1](x, shapes, keep=firsts)
        probs = self.head(self.pool(x).relu()).softmax(-1)
        return probs[self.tensor(order).argsort()[:count]].cpu().numpy()

    def tensor(self, values: list[int]) -> torch.Tensor:
        return torch.tensor(values, device=self.device)


class Block:
    """Matrix products run in `dtype`. The sums and norms between them stay in float32."""

    def __init__(self, weights: Weights, name: str, heads: int, dtype: torch.dtype) -> None:
        self.heads = heads
        query, key, value, mix = (f"{name}.attention.{x}_lin" for x in ("q", "k", "v", "out"))
        self.query, self.mix = linear(weights, [query], dtype), linear(weights, [mix], dtype)
        self.key_value = linear(weights, [key, value], dtype)
        self.up = linear(weights, [f"{name}.ffn.lin1"], dtype, gelu=True)
        self.down = linear(weights, [f"{name}.ffn.lin2"], dtype)
        self.norm1 = norm(weights, f"{name}.sa_layer_norm")
        self.norm2 = norm(weights, f"{name}.output_layer_norm")
        self.dtype = dtype

    def __call__(
        self, x: torch.Tensor, shapes: list[tuple[int, int]], keep: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Transform `x`, which holds `count` texts of `length` tokens for each of `shapes`."""
        sizes = [count * length for count, length in shapes]
        narrow = x.to(self.dtype)
        pairs = self.key_value(narrow).float().split(sizes)
        if keep is not None:
            x, narrow, sizes = x[keep], narrow[keep], [count for count, _ in shapes]
        queries = self.query(narrow).float().split(sizes)
        width = x.shape[1]
        head = (self.heads, width // self.heads)
        attended = []
        for (count, length), query, pair in zip(shapes, queries, pairs, strict=True):
            key, value = pair.view(count, length, 2, *head).permute(2, 0, 3, 1, 4).unbind()
            by_head = query.view(count, -1, *head).transpose(1, 2)
            out = functional.scaled_dot_product_attention(by_head, key, value)
            attended.append(out.transpose(1, 2).reshape(-1, width))
        x = self.norm1(x.add_(self.mix(torch.cat(attended).to(self.dtype))))
        return self.norm2(x.add_(self.down(self.up(x.to(self.dtype)))))


def product_type(precision: str, device: str) -> torch.dtype:
    """`auto` is bfloat16 on a CPU that has instructions for it, and float32 elsewhere."""
    if precision not in ("auto", "float32"):
        raise ValueError(f"The parameter precision must be auto or float32, not {precision!r}.")
    native = uses_onednn(device) and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    native = native and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if precision == "auto" and native else torch.float32


def uses_onednn(device: str) -> bool:
    return device == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def linear(weights: Weights, names: list[str], dtype: torch.dtype, *, gelu: bool = False) -> Layer:
    """One product for the layers of these names, with their outputs side by side."""
    weight = torch.cat([weights[f"{name}.weight"] for name in names]).to(dtype)
    bias = torch.cat([weights[f"{name}.bias"] for name in names]).to(dtype)
    if uses_onednn(weight.device.type):
        # oneDNN, given weights in its own layout, is far faster than torch's default on x86.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
        multiply = torch.ops.mkldnn._linear_pointwise.default
        after = ("gelu", [], "none") if gelu else ("none", [], "")
        return lambda x: multiply(x, packed, bias, *after)
    if gelu:
        return lambda x: functional.gelu(functional.linear(x, weight, bias))
    return lambda x: functional.linear(x, weight, bias)


def norm(weights: Weights, name: str) -> Layer:
    weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    return lambda x: functional.layer_norm(x, weight.shape, weight, bias, eps=1e-12)
