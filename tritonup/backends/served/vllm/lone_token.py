"""`Llama`'s pass for one token on a CPU, which is nearly every step while one person waits.

Each product sweeps the processor's caches, so even a tiny operation after it costs many
microseconds. Here the vectors and all their views are made once, and NumPy, whose calls are
lighter than torch's, does the work between the products.
"""

from typing import Any

import numpy as np
import torch

from .llama import Attend, Block, Llama, Norm


class LoneToken:
    def __init__(self, llama: Llama) -> None:
        self._llama = llama
        self._x, normed = torch.empty(2, llama.words.shape[1])
        self._norm = _Norm(llama.norm, self._x, normed)
        self._logits = torch.empty(llama.head.outputs)
        self._head = llama.head.between(normed, self._logits)
        first = llama.blocks[0]
        self._turning_heads = sum(first.heads[:2])
        sizes = first.project.outputs, first.heads[0] * first.width, *[first.up.outputs] * 2
        scratch = [torch.empty(size) for size in sizes]
        self._blocks = [_Block(block, self._x, normed, *scratch) for block in llama.blocks]

    def __call__(self, token: int, position: int, attend: Attend) -> Any:
        """The logits, as [1, vocabulary]."""
        self._x.copy_(self._llama.words[token])
        turn = self._llama.turns(torch.tensor([position])).numpy()
        turns = np.tile(turn.ravel(), self._turning_heads)  # Flat arrays take NumPy's quick way.
        with np.errstate(all="ignore"):  # The sampler reports an overflow.
            for block in self._blocks:
                block.run(turns, attend)
            self._norm.run()
        self._head()
        return self._logits[None].clone()


class _Norm:
    def __init__(self, norm: Norm, x: Any, out: Any) -> None:
        self._weight, self._epsilon = norm.weight.numpy(), norm.epsilon
        self._x, self._out = x.numpy(), out.numpy()

    def run(self) -> None:
        x, out = self._x, self._out
        np.multiply(x, self._weight, out)
        out *= (float(x.dot(x)) / len(x) + self._epsilon) ** -0.5


class _Block:
    def __init__(
        self, block: Block, x: Any, normed: Any, heads: Any, attended: Any, gate: Any, up: Any
    ) -> None:
        self._block = block
        self._norm1, self._norm2 = _Norm(block.norm1, x, normed), _Norm(block.norm2, x, normed)
        self._project = block.project.between(normed, heads)
        self._gate, self._up = block.gate.between(normed, gate), block.up.between(normed, up)
        # By the time that these two write, the normed vector has been used.
        self._mix, self._down = (
            block.mix.between(attended, normed),
            block.down.between(gate, normed),
        )
        self._heads = heads.view(1, -1, block.width)
        self._parts = self._heads.split(block.heads, 1)
        self._attended = attended.view(1, -1, block.width)
        rotating = block.rotating(self._heads).view(-1)
        self._arrays = [each.numpy() for each in (x, normed, rotating, gate, up)]

    def run(self, turns: Any, attend: Attend) -> None:
        x, change, rotating, gate, up = self._arrays
        self._norm1.run()
        self._project()
        if self._block.head_norms:
            self._block.norm_heads(self._heads)
        rotating *= turns
        self._attended.copy_(attend(*self._parts, window=self._block.window))
        self._mix()
        x += change
        self._norm2.run()
        self._gate()
        self._up()
        gate *= up
        self._down()
        x += change
