"""One vector from a text's tokens, by sentence-transformers' rules."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from .checkpoint import Checkpoint
from .hardware import Hardware, Layer, Tensor
from .stages import Step
from .tokenizer import Tokens


def pool(states: Tensor, texts: Sequence[Tokens], mode: str, hardware: Hardware) -> Tensor:
    """`states` has the texts' tokens end to end, in float32."""
    lengths = np.array([len(text.ids) for text in texts])
    skipped = np.array([text.unpooled for text in texts])
    starts, counts = np.cumsum(lengths) - lengths, lengths - skipped
    if mode in ("cls", "lasttoken"):
        return states[hardware.tensor(starts + (skipped if mode == "cls" else lengths - 1))]
    bags = np.cumsum(counts) - counts
    places = np.arange(counts.sum()) - np.repeat(bags - skipped, counts)
    rows, offsets = hardware.tensor(np.repeat(starts, counts) + places), hardware.tensor(bags)
    if mode in ("mean", "max"):
        return functional.embedding_bag(rows, states, offsets, mode=mode)
    if mode == "weightedmean":
        weights = (places + 1) / np.repeat(np.add.reduceat(places + 1, bags), counts)
    else:
        weights = np.repeat(counts**-0.5, counts)
    each = hardware.tensor(weights.astype(np.float32))
    return functional.embedding_bag(rows, states, offsets, mode="sum", per_sample_weights=each)


def load_step(step: Step, checkpoint: Checkpoint) -> Layer:
    if step.kind == "Normalize":
        return lambda x: functional.normalize(x)
    weights = checkpoint.stage_weights(step.folder)
    if step.kind == "LayerNorm":
        scale, shift = weights["norm.weight"], weights["norm.bias"]
        return lambda x: functional.layer_norm(x, scale.shape, scale, shift)
    activation = getattr(torch.nn, step.activation)()

    def dense(x: Tensor) -> Tensor:
        out = activation(functional.linear(x, weights["linear.weight"], weights.get("linear.bias")))
        if "residual.weight" in weights:
            return out + functional.linear(x, weights["residual.weight"])
        return out + x if step.residual else out

    return dense
