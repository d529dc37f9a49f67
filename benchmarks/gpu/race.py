"""One kind of work, for our server and for each rival at its best setting."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from benchmarks.gpu import meters
from benchmarks.gpu.apart import explain
from benchmarks.rivals import Setting
from benchmarks.verdict import Figure, compare, fastest, in_turns, median
from benchmarks.wrk import Load

OK, MISSED, FAILED, REHEARSED = "ok", "MISSED", "FAILED", "ran"
_OURS = "ours"
_ROUNDS = 3
_BUSIEST = 0.8  # The share of a core beyond which a thread of wrk may have set the pace.
_SHORTEST, _LONGEST, _REHEARSAL = 0.4, 2.5, 0.1  # Seconds for a trial. A turn takes two.


class Row(NamedTuple):
    verdict: str
    subject: str
    finding: str
    details: Sequence[str] = ()

    def __str__(self) -> str:
        below = (f"\n{'':10}{line}" for line in self.details)
        return f"{self.verdict:8}{self.subject:32}{self.finding}{''.join(below)}"


@dataclass(frozen=True)
class Contender:
    answers: Callable[[], list[Any]]
    """To the first requests."""
    run: Callable[[float], Figure]
    """For that many seconds."""
    meter: Callable[[list[str]], AbstractContextManager[Any]] = nullcontext
    """Adds what only it knows to a turn's profile."""


class Goal(NamedTuple):
    """The target is held against the fastest of the rivals."""

    rivals: Sequence[str]
    target: float
    no_worse_p95: bool = False


@dataclass
class Race:
    title: str
    ours: Contender
    rivals: Mapping[str, Mapping[Setting, Contender]]
    agree: Callable[[list[Any], list[Any]], tuple[bool, str]]
    """Whether a rival's answers are as ours, and how close they are."""
    rehearse: bool
    faults: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    _settings: dict[str, Setting] = field(default_factory=dict)
    _profiles: dict[str, str] = field(default_factory=dict)
    _agreements: dict[str, str] = field(default_factory=dict)

    def run(self, goals: Mapping[str, Goal], until: float) -> Iterator[Row]:
        """A row for each goal. The turns are as long as fits before the time `until`."""
        trials = sum(map(len, self.rivals.values()))
        units = 1.5 * (trials + 1) + 2 * _ROUNDS * (len(self.rivals) + 1)
        unit = min(max(0.8 * (until - time.monotonic()) / units, _SHORTEST), _LONGEST)
        unit = _REHEARSAL if self.rehearse else unit
        runners = self._qualify(unit)
        turns = {name: partial(self._turn, name, one, 2 * unit) for name, one in runners.items()}
        started, first, now = time.monotonic(), in_turns(turns, 1), time.monotonic()
        rounds = min(int((until - now) / (now - started)), 1 if self.rehearse else _ROUNDS - 1)
        later = in_turns(dict(reversed(turns.items())), rounds)
        figures = {name: first[name] + later[name] for name in turns}
        figures = {name: each for name, each in figures.items() if all(one.rate for one in each)}
        for subject, goal in goals.items():
            yield self._row(subject, goal, figures)

    def _qualify(self, seconds: float) -> dict[str, Contender]:
        """Ours, and each rival at its best setting if its answers are as ours."""
        runners = {}
        with self._excused(_OURS):
            self._trial(_OURS, self.ours, seconds)
            expected, runners[_OURS] = self.ours.answers(), self.ours
        for name, choices in self.rivals.items() if runners else ():
            if not choices:
                continue
            trials = {one: partial(self._trial, name, c, seconds) for one, c in choices.items()}
            best = self._settings[name] = fastest(f"{self.title}, {name}", trials, 1)
            with self._excused(name):
                alike, how = self.agree(choices[best].answers(), expected)
                if not alike:
                    raise SystemExit(f"its answers are not as ours: {how}")
                self._agreements[name], runners[name] = how, choices[best]
        return runners

    def _trial(self, name: str, one: Contender, seconds: float) -> Figure:
        with self._excused(name):
            one.run(seconds / 2)  # The first pass at each size loads kernels.
            return one.run(seconds)
        return Figure(0)

    def _turn(self, name: str, one: Contender, seconds: float) -> Figure:
        found: list[str] = []
        with self._excused(name):
            with one.meter(found), meters.gpu(found), meters.cpu(found):
                figure = one.run(seconds)
            self._profiles[name] = "; ".join(found)
            return figure
        return Figure(0)

    @contextmanager
    def _excused(self, name: str) -> Iterator[None]:
        """A failure is kept for the rows of this contender, and the others go on."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self.faults[name].append(explain(error))

    def _row(self, subject: str, goal: Goal, figures: Mapping[str, list[Figure]]) -> Row:
        names = [_OURS, *goal.rivals]
        faults = [f"{name}: {self.faults[name][0]}" for name in names if self.faults[name]]
        finished = [name for name in goal.rivals if name in figures]
        if not finished or _OURS not in figures:
            return Row(FAILED, subject, "not measured", faults)
        best = max(finished, key=lambda name: median(figures[name]).rate)
        met, finding = compare(
            figures[_OURS], figures[best], goal.target, no_worse_p95=goal.no_worse_p95
        )
        loads = [one for name in (_OURS, *finished) for one in figures[name]]
        busiest = max(one.busiest for one in loads if isinstance(one, Load))
        if busiest > _BUSIEST:
            faults.append("wrk was so busy that it may have set the pace")
        target = f"{goal.target:g}{' at no worse p95' * goal.no_worse_p95}"
        finding += f"; target {target} against {best}; wrk {busiest:.0%} busy"
        if (rounds := len(figures[_OURS])) < _ROUNDS and not self.rehearse:
            finding += f"; ROUGH, with time for only {rounds} of {_ROUNDS} rounds (raise --seconds)"
        details = [
            f"{name} ({self._settings[name]}): {median(figures[name])}; {self._agreements[name]}"
            for name in finished
        ]
        if faults or self.rehearse or not met:
            details += [f"profile of {name}: {self._profiles[name]}" for name in (_OURS, best)]
        verdict = FAILED if faults else REHEARSED if self.rehearse else OK if met else MISSED
        return Row(verdict, subject, finding, [*details, *faults])
