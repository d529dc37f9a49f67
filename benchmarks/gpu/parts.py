"""Divide the time between the parts, run each apart, and print the table."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from benchmarks import wrk
from benchmarks.gpu import apart, speed
from benchmarks.gpu.correctness import check_all, use_one_card
from benchmarks.gpu.race import FAILED, MISSED, Row
from benchmarks.gpu.server import find_programs
from benchmarks.verdict import note

# Each part's share of the time. What one leaves over goes to those after it.
_SHARES = {"weights": 25, "correctness": 160, "text": 185, "images": 45, "llama": 65}
# A part that runs late is stopped once those after it have only this much of their time left.
_KEPT = 0.7


def run_parts(
    chosen: Sequence[str], folder: Path, unpacked: Path | None, *, rehearse: bool, seconds: float
) -> int:
    """Returns the exit status."""
    if not rehearse:
        use_one_card()
    steps: dict[str, Callable[[float], Iterable[Row | bool]]] = {}
    if timed := [part for part in chosen if part in speed.RACES]:
        wrk.program()
        programs = find_programs(unpacked, gpu=not rehearse, more=speed.REQUIREMENTS)
        track = speed.Track(folder, programs, rehearse)
        track.fetch_shapes(timed, unpacked)
        steps["weights"] = lambda _: [track.make_weights(timed)]
    if "correctness" in chosen:
        find_programs(unpacked, gpu=not rehearse)  # It may install, which is not on the clock.
        (own := folder / "correctness").mkdir()
        steps["correctness"] = lambda _: [check_all(own, unpacked, rehearse=rehearse)]
    steps |= {part: partial(track.run, part) for part in timed}
    started, verdicts = time.monotonic(), Counter[str]()
    for number, (name, step) in enumerate(steps.items()):
        now = time.monotonic()
        aim, limit = allot(list(steps)[number:], seconds - (now - started))
        verdicts += _report(name, partial(step, now + aim), limit)
        note(f"{name} took {time.monotonic() - now:.0f} s of the {aim:.0f} planned")
    status = 1 if verdicts[FAILED] else 3 if verdicts[MISSED] else 0
    summary = {0: "Nothing failed", 1: "Something FAILED", 3: "A target was MISSED"}[status]
    unjudged = " A rehearsal's speeds mean nothing." * (rehearse and bool(timed))
    print(f"{summary}, in {time.monotonic() - started:.0f} s.{unjudged}")
    return status


def allot(steps: Sequence[str], seconds: float) -> tuple[float, float]:
    """The seconds that the first step should take, and those after which it is stopped."""
    shares = [_SHARES[name] for name in steps]
    left = seconds - apart.GRACE_SECONDS - 4  # To stop the last, and delete the weights.
    aim = left * shares[0] / sum(shares)
    return aim, left - _KEPT * (left - aim)


def _report(name: str, work: Callable[[], Iterable[Row | bool]], seconds: float) -> Counter[str]:
    """A step gives rows, or prints its own and says whether it passed."""
    verdicts: Counter[str] = Counter()
    owed = speed.subjects(name) or [name]
    try:
        for row in apart.run(work, seconds):
            if isinstance(row, Row):
                print(row, flush=True)
                owed.remove(row.subject)
                verdicts[row.verdict] += 1
            else:
                verdicts[FAILED] += not row
    except apart.CutOff as cause:
        for number, subject in enumerate(owed):
            print(Row(FAILED, subject, "as above" if number else str(cause)), flush=True)
        verdicts[FAILED] += len(owed)
    return verdicts
