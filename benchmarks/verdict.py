"""Run contenders in turns, and hold their ratios against targets."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class Figure:
    rate: float
    p95_ms: float | None = None

    def __str__(self) -> str:
        return f"{self.rate:.0f}/s" + (f", p95 {self.p95_ms:.0f} ms" if self.p95_ms else "")


def in_turns(
    runs: Mapping[Name, Callable[[], Figure]], rounds: int, *, seconds: float = math.inf
) -> dict[Name, list[Figure]]:
    """Back and forth, so that a slow spell of the machine falls on all alike.

    No round starts after `seconds`.
    """
    deadline = time.monotonic() + seconds
    figures: dict[Name, list[Figure]] = {name: [] for name in runs}
    for number in range(rounds):
        for name in list(runs)[:: -1 if number % 2 else 1]:
            figures[name].append(runs[name]())
        if time.monotonic() > deadline:
            break
    return figures


def fastest(title: str, runs: Mapping[Name, Callable[[], Figure]], rounds: int = 2) -> Name:
    """The settings with the best mean rate."""
    rates = {
        name: statistics.mean(figure.rate for figure in figures)
        for name, figures in in_turns(runs, rounds).items()
    }
    note(f"{title}: " + "; ".join(f"{name}: {rate:.0f}/s" for name, rate in rates.items()))
    return max(rates, key=rates.__getitem__)


def median(figures: list[Figure]) -> Figure:
    tails = [figure.p95_ms for figure in figures if figure.p95_ms]
    rate = statistics.median(figure.rate for figure in figures)
    return Figure(rate, statistics.median(tails) if tails else None)


def judge(
    title: str,
    ours: list[Figure],
    theirs: list[Figure],
    target: float | None = None,
    *,
    no_worse_p95: bool = False,
) -> bool:
    """Print the comparison, and say whether it meets the target."""
    met, finding = compare(ours, theirs, target, no_worse_p95=no_worse_p95)
    goal = f"{target:g}{' at no worse p95' * no_worse_p95}" if target else ""
    verdict = f". The target, {goal}, is {'met' if met else 'MISSED'}." if target else ""
    print(f"{title}\n  {finding}{verdict}", flush=True)
    return met


def compare(
    ours: list[Figure], theirs: list[Figure], target: float | None, *, no_worse_p95: bool = False
) -> tuple[bool, str]:
    """Whether the median of the rounds' ratios meets the target, and the figures in words."""
    ratios = [one.rate / other.rate for one, other in zip(ours, theirs, strict=True)]
    ratio, one, other = statistics.median(ratios), median(ours), median(theirs)
    met = ratio >= (target or 0) and not (no_worse_p95 and (one.p95_ms or 0) > (other.p95_ms or 0))
    return met, f"{one} against {other}: {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def require_close(name: str, got: Any, expected: Any, tolerance: float) -> float:
    """The largest difference. Beyond the tolerance, there is no point in a race."""
    if not (apart := float(np.abs(np.asarray(got) - expected).max())) <= tolerance:
        raise SystemExit(f"The answers of {name} differ from ours by {apart:.3g}.")
    return apart


def note(line: str) -> None:
    print(f"  # {line}", file=sys.stderr, flush=True)
