"""Chooses one sequence's next token from its logits."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from .params import BadRequest, Sampling

Logits = NDArray[np.float32]
_GREEDY_BELOW = 1e-5
_BLOCK = 256


class Sampler:
    """Has a random stream of its own, so a seed's draws do not depend on the rest of the batch."""

    def __init__(self, sampling: Sampling, prompt: Sequence[int], choice: int) -> None:
        self._sampling = sampling
        self._prompt = set(prompt)
        self._made: Counter[int] = Counter()
        seed = None if sampling.seed is None else (sampling.seed + choice) % 2**64
        self._random = np.random.default_rng(seed)

    def choose(self, logits: Logits, banned: Collection[int] = ()) -> int:
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            scores = self._adjust(logits, banned)
            token = int(scores.argmax())
            if not np.isfinite(scores[token]):
                if np.isfinite(logits.max()):
                    raise BadRequest("The sampling parameters leave no token to choose from.")
                raise ArithmeticError("The model's output overflowed. Set dtype to float32.")
            if self._sampling.temperature >= _GREEDY_BELOW:
                token = self._draw(scores - scores[token])
        self._made[token] += 1
        return token

    def _adjust(self, logits: Logits, banned: Collection[int]) -> Logits:
        rules = self._sampling
        penalties = rules.repetition_penalty != 1, rules.presence_penalty, rules.frequency_penalty
        if not any((banned, rules.allowed_token_ids, rules.logit_bias, *penalties)):
            return logits
        scores = logits.copy()
        if rules.allowed_token_ids:
            allowed = list(rules.allowed_token_ids)
            scores.fill(-np.inf)
            scores[allowed] = logits[allowed]
        if rules.logit_bias:
            scores[list(rules.logit_bias)] += list(rules.logit_bias.values())
        if rules.repetition_penalty != 1:
            seen, penalty = list(self._prompt.union(self._made)), rules.repetition_penalty
            scores[seen] *= np.where(scores[seen] > 0, 1 / penalty, penalty)
        if self._made and (rules.presence_penalty or rules.frequency_penalty):
            counts = np.array(list(self._made.values()))
            scores[list(self._made)] -= rules.presence_penalty + rules.frequency_penalty * counts
        if banned:
            scores[list(banned)] = -np.inf
        return scores

    def _draw(self, scores: Logits) -> int:
        """Draw from scores whose maximum is 0."""
        rules = self._sampling
        weights = np.exp(scores * np.float32(max(1 / rules.temperature, 1e-30)))
        if rules.min_p:
            weights[weights < rules.min_p] = 0
        if 0 < rules.top_k < len(weights):
            weights[scores < np.partition(scores, -rules.top_k)[-rules.top_k]] = 0
        if rules.top_p == 1:
            return self._pick(weights)
        total = float(weights.sum())
        # Tokens under this floor cannot add up to 1 - top_p, so they need no sorting.
        likely = np.flatnonzero(weights >= (1 - rules.top_p) * total / len(weights) / 2)
        likely = likely[np.argsort(-weights[likely])]
        kept = np.searchsorted(weights[likely].cumsum(), rules.top_p * total) + 1
        nucleus = np.zeros_like(weights)
        nucleus[likely[:kept]] = weights[likely[:kept]]
        return self._pick(nucleus)

    def _pick(self, weights: NDArray[np.floating]) -> int:
        """Draw a block, then a token in it: a running sum over a whole vocabulary is slow."""
        blocks = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK))
        start = self._index(blocks) * _BLOCK
        return start + self._index(weights[start : start + _BLOCK])

    def _index(self, weights: NDArray[np.floating]) -> int:
        edges = weights.cumsum(dtype=np.float64)
        return int(np.searchsorted(edges, self._random.random() * edges[-1], side="right"))


def top_logprobs(logits: Logits, token: int, count: int) -> dict[int, tuple[float, int]]:
    """Log-probability and rank of `token` and the `count` likeliest, before any adjustment."""
    shifted = logits - logits.max()
    logprobs = shifted - np.log(np.exp(shifted).sum())
    count = min(count, len(logits))
    best = np.argpartition(logprobs, -count)[-count:].tolist() if count else []
    return {
        each: (float(logprobs[each]), int((logprobs > logprobs[each]).sum()) + 1)
        for each in [token, *sorted(best, key=lambda each: -logprobs[each])]
    }
