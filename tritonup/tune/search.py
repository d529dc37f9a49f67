"""Climb towards the best settings, in at most a third of the trials that a grid would take."""

import math
import statistics
from collections.abc import Callable, Iterator

from tritonup.tune.knobs import Knobs, Space

_FEWEST_TRIALS = 4
_FINALISTS = 3
_CLOSE = 0.8

Place = tuple[int, ...]
"""An index into each axis: batch size, delay, instances. A move is the difference of two."""

# What each move is expected to gain until it has been made, as the logarithm of a ratio.
_HOPES: dict[Place, float] = {
    (0, 0, 1): 0.9,
    (1, 0, 0): 0.7,
    (0, -1, 0): 0.05,
    (0, 1, 0): 0.04,
    (-1, 0, 0): 0.03,
    (0, 0, -1): 0.02,
    # More instances want smaller batches, and a larger batch may need time to gather.
    (-1, 0, 1): 0,
    (1, 0, -1): 0,
    (1, 1, 0): 0,
}


def most_trials(space: Space) -> int:
    """The budget. A tiny grid gets more than a third, or there would be no search."""
    size = len(space.grid())
    return min(size, max(_FEWEST_TRIALS, size // 3))


def search(space: Space, start: Knobs, score: Callable[[Knobs], float]) -> dict[Knobs, float]:
    """The score of each choice that was tried, or the mean of two. Higher is better."""
    climb = _Climb(space)
    for _, place in zip(range(most_trials(space)), climb.proposals(start), strict=False):
        climb.scores.setdefault(place, []).append(score(climb.knobs(place)))
    return {climb.knobs(place): climb.score(place) for place in climb.scores}


class _Climb:
    def __init__(self, space: Space) -> None:
        self._axes = space.axes
        self._hopes = dict(_HOPES)
        self.scores: dict[Place, list[float]] = {}

    def knobs(self, place: Place) -> Knobs:
        return Knobs(*(axis[index] for axis, index in zip(self._axes, place, strict=True)))

    def score(self, place: Place) -> float:
        """Settings that failed once, or broke the limit, are judged by that."""
        scores = self.scores[place]
        return statistics.fmean(scores) if min(scores) > 0 else min(scores)

    def proposals(self, start: Knobs) -> Iterator[Place]:
        """Each must have its score before the next is asked for."""
        near = tuple(
            min(range(len(axis)), key=lambda index: abs(axis[index] - value))
            for axis, value in zip(self._axes, start, strict=True)
        )
        yield near
        # Batch size counts most, and its range is the widest: leap there before stepping.
        # It takes a delay along, since without one a batch may never gather.
        last = len(self._axes[0]) - 1
        size = last * 2 // 3 if near[0] < last / 2 else last // 2
        leap = (size, near[1] or min(1, len(self._axes[1]) - 1), near[2])
        if leap != near:
            yield leap
        while True:
            ranked = sorted(self.scores, key=self.score, reverse=True)
            best = self.score(ranked[0])
            # A trial can be lucky or unlucky, so those close to the leader count as leaders too.
            close = [one for one in ranked[:_FINALISTS] if self.score(one) > max(0, best * _CLOSE)]
            unsure = [one for one in close if len(self.scores[one]) == 1]
            if steps := self._steps(ranked[0]):
                yield from self._take(ranked[0], steps)
            elif unsure and len(close) > 1:
                yield unsure[0]
            elif other := next((one for one in close if self._steps(one)), None):
                yield from self._take(other, self._steps(other))
            else:
                return

    def _steps(self, place: Place) -> dict[Place, Place]:
        """The untried neighbours, by the move that leads to each."""
        steps = {move: tuple(map(sum, zip(place, move, strict=True))) for move in self._hopes}
        return {
            move: step
            for move, step in steps.items()
            if step not in self.scores
            and all(0 <= index < len(axis) for index, axis in zip(step, self._axes, strict=True))
        }

    def _take(self, place: Place, steps: dict[Place, Place]) -> Iterator[Place]:
        """Make the most hopeful move, and expect of it what it gained this time."""
        move = max(steps, key=self._hopes.__getitem__)
        yield steps[move]
        gain = self._hopes[move] = _gain(self.score(place), self.score(steps[move]))
        if gain > 0 and (back := tuple(-by for by in move)) in self._hopes:
            self._hopes[back] = -gain


def _gain(old: float, new: float) -> float:
    if min(old, new) > 0:
        return math.log(new / old)
    return 1 if new > old else -1
