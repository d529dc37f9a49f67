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


class Classifier:
    def __init__(self, name: str, gpu: int | None) -> None:
        self.device = "cuda:" + str(gpu) if gpu is not None and torch.cuda.is_available() else "cpu"
        config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
        weights = load_file(hf_hub_download(name, "model.safetensors"), device=self.device)
        self.words = weights["distilbert.embeddings.word_embeddings.weight"]
        self.places = weights["distilbert.embeddings.position_embeddings.weight"]
        self.vocabulary, self.max_tokens = len(self.words), len(self.places)
        self.norm = norm(weights, "distilbert.embeddings.LayerNorm")
        self.blocks = [
            Block(weights, f"distilbert.transformer.layer.{number}", config["n_heads"])
            for number in range(config["n_layers"])
        ]
        self.pool, self.head = linear(weights, "pre_classifier"), linear(weights, "classifier")

    @torch.inference_mode()
    def __call__(self, texts: list[list[int]]) -> Any:
        """Class probabilities, a row for each text."""
        count, tokens = len(texts), sum(map(len, texts))
        if tokens > 64 and tokens % 16:
            # oneDNN compiles kernels for each new size, so a filler text keeps the sizes few.
            texts = [*texts, [0] * (-tokens % 16)]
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
    def __init__(self, weights: dict[str, torch.Tensor], name: str, heads: int) -> None:
        self.heads = heads
        self.query, self.key, self.value, self.mix = (
            linear(weights, f"{name}.attention.{part}_lin") for part in ("q", "k", "v", "out")
        )
        self.up = linear(weights, f"{name}.ffn.lin1", gelu=True)
        self.down = linear(weights, f"{name}.ffn.lin2")
        self.norm1 = norm(weights, f"{name}.sa_layer_norm")
        self.norm2 = norm(weights, f"{name}.output_layer_norm")

    def __call__(
        self, x: torch.Tensor, shapes: list[tuple[int, int]], keep: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Transform `x`, which holds `count` texts of `length` tokens for each of `shapes`."""
        sizes = [count * length for count, length in shapes]
        keys, values = self.key(x).split(sizes), self.value(x).split(sizes)
        if keep is not None:
            x, sizes = x[keep], [count for count, _ in shapes]
        width = x.shape[1]
        attended = []
        for (count, _), *qkv in zip(shapes, self.query(x).split(sizes), keys, values, strict=True):
            by_head = (t.view(count, -1, self.heads, width // self.heads) for t in qkv)
            out = functional.scaled_dot_product_attention(*(t.transpose(1, 2) for t in by_head))
            attended.append(out.transpose(1, 2).reshape(-1, width))
        x = self.norm1(self.mix(torch.cat(attended)).add_(x))
        return self.norm2(self.down(self.up(x)).add_(x))


def linear(weights: dict[str, torch.Tensor], name: str, *, gelu: bool = False) -> Layer:
    weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    if weight.is_cpu and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
        # oneDNN, given weights in its own layout, is far faster than torch's default on x86.
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
        after = ("gelu", [], "none") if gelu else ("none", [], "")
        return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, *after)
    if gelu:
        return lambda x: functional.gelu(functional.linear(x, weight, bias))
    return lambda x: functional.linear(x, weight, bias)


def norm(weights: dict[str, torch.Tensor], name: str) -> Layer:
    weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    return lambda x: functional.layer_norm(x, weight.shape, weight, bias, eps=1e-12)
