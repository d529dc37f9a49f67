"""Measure a model at one concurrency after another."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tritonup.bench.inside import Inside
from tritonup.bench.load import Load, measure
from tritonup.bench.transports import transport_for
from tritonup.bench.workload import Workload

MOST_CLIENTS = 1024
_NEARLY = 0.95
_LEVELS_WITHOUT_GAIN = 2


@dataclass(frozen=True)
class Level:
    """A load, and how the server batched it."""

    load: Load
    mean_batch_size: float | None = None
    busiest: str = ""
    """The model that computed longest, whose batch size that is. Unknown on SageMaker."""


def measure_level(
    outputs: Mapping[str, Any], workload: Workload, concurrency: int, seconds: float
) -> Level:
    """Load the stack that has these outputs."""
    transport = transport_for(outputs, workload)
    # A language model's engine batches where Triton does not see it.
    if workload.signature.generates_text or not outputs.get("httpUrl"):
        load = measure(transport, concurrency, seconds)
        return Level(load, load.generating and max(1.0, load.generating))
    with Inside.of(outputs) as inside:
        before = {name: inside.work(name) for name in inside.workers(workload.model)}
        load = measure(transport, concurrency, seconds)
        done = {name: inside.work(name) - work for name, work in before.items()}
    busiest = max(done, key=lambda name: done[name].compute_ns)
    return Level(load, done[busiest].mean_batch_size, busiest)


def sweep(
    outputs: Mapping[str, Any], workload: Workload, levels: Sequence[int] | None, seconds: float
) -> Iterator[Level]:
    """Each of `levels`. Without them, double the clients until that gains nothing more."""
    rates: list[float] = []
    for concurrency in levels or [2**power for power in range(9)]:
        level = measure_level(outputs, workload, concurrency, seconds)
        yield level
        rates.append(level.load.rate)
        if not levels and (level.load.errors or (concurrency >= 32 and _flat(rates))):
            return


def best(levels: Sequence[Level], p95_ms: float | None = None) -> Level | None:
    """The fastest level that had no error and kept to the limit."""
    fit = [
        level
        for level in levels
        if not level.load.errors and (p95_ms is None or level.load.latency.p95 <= p95_ms)
    ]
    return max(fit, key=lambda level: level.load.rate, default=None)


def _flat(rates: list[float]) -> bool:
    earlier, last = rates[:-_LEVELS_WITHOUT_GAIN], rates[-_LEVELS_WITHOUT_GAIN:]
    return max(last) * _NEARLY <= max(earlier)
