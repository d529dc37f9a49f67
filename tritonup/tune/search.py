"""Climb towards the best settings, in at most a third of the trials that a grid would take."""

import itertools
from collections.abc import Callable, Iterator

from tritonup.tune.knobs import Knobs, Space

_FEWEST_TRIALS = 4
_BATCH, _DELAY, _INSTANCES = range(3)

Place = tuple[int, ...]
"""An index into each axis."""


def most_trials(space: Space) -> int:
    """The budget. A tiny grid gets more than a third, or there would be no search."""
    size = len(space.grid())
    return min(size, max(_FEWEST_TRIALS, size // 3))


def search(space: Space, start: Knobs, score: Callable[[Knobs], float]) -> dict[Knobs, float]:
    """The score of each choice that was tried, once each. Higher is better."""
    scores: dict[Place, float] = {}
    budget = most_trials(space)

    def knobs(place: Place) -> Knobs:
        return Knobs(*(axis[index] for axis, index in zip(space.axes, place, strict=True)))

    def leader() -> Place:
        return max(scores, key=scores.__getitem__)

    def proposals() -> Iterator[Place]:
        near = tuple(
            min(range(len(axis)), key=lambda index: abs(axis[index] - value))
            for axis, value in zip(space.axes, start, strict=True)
        )
        yield near
        # Batch size counts most, and its range is the widest: leap there before stepping.
        last = len(space.batch_sizes) - 1
        yield (last * 2 // 3 if near[_BATCH] < last / 2 else last // 2, *near[1:])
        while True:
            here = leader()
            for step in _steps(here, space):
                yield step
                if leader() != here:
                    break
            else:
                return

    for place in proposals():
        if len(scores) == budget:
            break
        if place not in scores:
            scores[place] = score(knobs(place))
    return {knobs(place): value for place, value in scores.items()}


def _steps(place: Place, space: Space) -> Iterator[Place]:
    """The neighbours, the most promising first."""
    single = [{axis: by} for axis, by in itertools.product((_INSTANCES, _BATCH, _DELAY), (1, -1))]
    # More instances want smaller batches, and a larger batch may need time to gather.
    paired = [{_INSTANCES: by, _BATCH: -by} for by in (1, -1)] + [{_BATCH: 1, _DELAY: 1}]
    for move in single + paired:
        step = tuple(index + move.get(axis, 0) for axis, index in enumerate(place))
        if all(0 <= index < len(axis) for index, axis in zip(step, space.axes, strict=True)):
            yield step
