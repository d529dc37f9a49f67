"""Time two ways to do one thing, and hold their ratio against a target."""

import os
import statistics
import time
from collections.abc import Callable


def seconds(work: Callable[[], object]) -> float:
    os.sync()  # Or one side would pay for what the other left unwritten.
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(title: str, most: float, ours: list[float], plain: list[float]) -> bool:
    """Print the medians and the turns, and say whether ours took at most `most` times as long."""
    mine, theirs = statistics.median(ours), statistics.median(plain)
    met = mine <= most * theirs
    verdict = "met" if met else "MISSED"
    print(
        f"{title}: {mine:.2f} s / {theirs:.2f} s = {mine / theirs:.2f} (at most {most}: {verdict})"
    )
    turns = ", ".join(f"{a:.2f}/{b:.2f}" for a, b in zip(ours, plain, strict=True))
    print(f"    turns: {turns}", flush=True)
    return met
