"""The most that one configuration serves within a latency limit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tritonup.bench.load import Load
from tritonup.errors import InferenceError

_PROBES = 4
_MARGIN = 0.93
_NEAR_ENOUGH = 1.2


@dataclass(frozen=True)
class Goal:
    """As many requests a second as possible, with p95 at most this."""

    p95_ms: float
    most_clients: int

    def met_by(self, load: Load) -> bool:
        return load.latency.p95 <= self.p95_ms

    def score(self, load: Load) -> float:
        """The rate. Beyond the limit it is negative, and rises as the latency nears the limit."""
        return load.rate if self.met_by(load) else -load.latency.p95


def capacity(measure: Callable[[int], Load], goal: Goal, clients: int) -> Load:
    """The best of a few loads, starting from this many clients. A failed request raises."""
    loads: list[Load] = []
    fits, exceeds = 0, goal.most_clients + 1
    while exceeds > 1 and (len(loads) < _PROBES or not fits):
        loads.append(load := measure(clients := min(max(clients, fits + 1), exceeds - 1)))
        if load.errors:
            raise InferenceError(load.first_error)
        room = goal.p95_ms / load.latency.p95
        if goal.met_by(load):
            fits = clients
        else:
            exceeds = clients
        if fits and ((fits == clients and room < _NEAR_ENOUGH) or exceeds <= fits * 1.15 + 1):
            break
        # In a busy server's queue, latency grows in step with the number of clients.
        clients = math.floor(clients * min(room * _MARGIN, 8))
        if not fits and len(loads) >= _PROBES:
            clients //= 2  # Latency hardly depends on the clients, then.
    return max(loads, key=goal.score)
