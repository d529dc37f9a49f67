"""One tuning: measure what serves, search, and confirm the winner against it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format
from tritonclient.grpc import model_config_pb2

from tritonup.bench.inside import Inside
from tritonup.bench.load import Load
from tritonup.bench.sweep import measure_level
from tritonup.bench.workload import Workload
from tritonup.errors import DeployError, InferenceError, UnreachableError, suggest
from tritonup.progress import OnProgress
from tritonup.repository.config import ModelConfig
from tritonup.rollout.control import NoVerdictError
from tritonup.text import counted
from tritonup.tune import TuneError
from tritonup.tune.capacity import Goal, capacity
from tritonup.tune.knobs import Knobs, Space, turned
from tritonup.tune.search import most_trials, search

LEAST_GAIN = 1.03
_ROUNDS = 3
_FIRST_CLIENTS = 16


@dataclass(frozen=True)
class Trial:
    """Settings, with their best load or the reason why they have none."""

    knobs: Knobs
    load: Load | None
    error: str = ""


@dataclass(frozen=True)
class TuningResult:
    """`before` and `after` were measured anew after the search, if it found anything."""

    trials: list[Trial]
    before: Trial
    after: Trial | None
    """Settings that are better beyond the noise."""


def subject_config(outputs: Mapping[str, Any], workload: Workload, member: str = "") -> ModelConfig:
    """The served config of the model; for an ensemble, of `member` or the busiest."""
    with Inside.of(outputs) as inside:
        workers = inside.workers(workload.model)
        if member and member not in workers:
            raise TuneError(
                f"`{member}` is not part of `{workload.model}`. Choose from {', '.join(workers)}."
                f"{suggest(member, workers)}"
            )
        if not member:
            several = len(workers) > 1
            member = measure_level(outputs, workload, 4, 1).busiest if several else workers[0]
        config = json_format.ParseDict(
            inside.served_config(member), model_config_pb2.ModelConfig(), ignore_unknown_fields=True
        )
    if config.backend == "vllm":
        raise TuneError(
            f"`{member}` is batched by its engine, and not by Triton. Change `max_num_seqs` or "
            "`max_num_batched_tokens` in its model.json, and compare with `tritonup bench`."
        )
    return config


class Tuner:
    """`serve` loads a config, and `measure` loads the server with that many clients."""

    def __init__(
        self,
        config: ModelConfig,
        goal: Goal,
        *,
        serve: Callable[[ModelConfig], None],
        measure: Callable[[int], Load],
        report: OnProgress,
    ) -> None:
        self._config, self._goal = config, goal
        self._serve, self._measure, self._report = serve, measure, report
        self._own = self._serving = Knobs.of(config)
        self.trials: dict[Knobs, Trial] = {}
        """The first trial of each choice."""
        self.repeats: list[Trial] = []
        self._scores: dict[Knobs, float] = {}

    def run(self, space: Space) -> TuningResult:
        before = self.search(space)
        winner = self.leader()
        after = None
        if winner.load and self._goal.met_by(winner.load) and self._beats(winner, before):
            before, after = self._confirm(before, winner)
        return TuningResult([*self.trials.values(), *self.repeats], before, after)

    def search(self, space: Space) -> Trial:
        """Fill `trials`, and return that of the model's own settings."""
        self._report(f"Trying up to {most_trials(space)} of {len(space.grid())} combinations")
        before = self.trial(self._own)
        if not before.load:
            raise InferenceError(
                f"The model fails under load with its present config. {before.error}"
            )
        asked: set[Knobs] = set()

        def score(knobs: Knobs) -> float:
            trial = self.trial(knobs)
            if knobs in asked and trial.load:
                trial = self.measured(knobs, trial.load.concurrency, "Again, ")
                self.repeats.append(trial)
            asked.add(knobs)
            return self.score(trial)

        self._scores = search(space, self._own, score)
        return before

    def leader(self) -> Trial:
        """The best so far. Once the search has ended, its repeats count too."""
        return max(
            self.trials.values(), key=lambda one: self._scores.get(one.knobs, self.score(one))
        )

    def trial(self, knobs: Knobs) -> Trial:
        """Try these settings, unless that has been done."""
        if knobs not in self.trials:
            leader = self.leader() if self.trials else None
            clients = leader.load.concurrency if leader and leader.load else _FIRST_CLIENTS
            self.trials[knobs] = self.measured(knobs, clients)
        return self.trials[knobs]

    def measured(self, knobs: Knobs, clients: int, label: str = "") -> Trial:
        """Try these settings now, starting from this many clients."""
        try:
            if knobs != self._serving:
                self._serve(turned(self._config, knobs))
                self._serving = knobs
                # A new instance compiles and allocates at first, which would count as its p95.
                self._measure(clients)
            load = capacity(self._measure, self._goal, clients)
        except (NoVerdictError, UnreachableError):
            raise
        except (DeployError, InferenceError) as error:  # Such as running out of GPU memory.
            self._report(f"{label}{knobs}: failed. {error}")
            return Trial(knobs, None, str(error))
        self._report(f"{label}{knobs}: {describe(load, self._goal)}")
        return Trial(knobs, load)

    def score(self, trial: Trial) -> float:
        return self._goal.score(trial.load) if trial.load else -math.inf

    def _beats(self, one: Trial, other: Trial) -> bool:
        return self.score(one) > max(0, self.score(other) * LEAST_GAIN)

    def _confirm(self, before: Trial, winner: Trial) -> tuple[Trial, Trial | None]:
        """The best of many noisy trials flatters itself, so both are measured again, in turns."""
        again: dict[Trial, list[Trial]] = {winner: [], before: []}
        for number in range(_ROUNDS):
            for one in (before, winner) if number % 2 else (winner, before):
                clients = one.load.concurrency if one.load else 1
                again[one].append(self.measured(one.knobs, clients, "Again, "))
        old, new = (self._median(again[one]) for one in (before, winner))
        sound = all(trial.load for trial in again[winner])
        return old if old.load else before, new if sound and self._beats(new, old) else None

    def _median(self, trials: list[Trial]) -> Trial:
        return sorted(trials, key=self.score)[(len(trials) - 1) // 2]


def describe(load: Load, goal: Goal) -> str:
    """A load in a few words."""
    clients = counted(load.concurrency, "client")
    over = "" if goal.met_by(load) else ", over the limit"
    return f"{load.rate:,.1f} requests/s at {clients}, p95 {load.latency.p95:.1f} ms{over}"
