"""Rates and means from readings of Triton's counters. Pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from prometheus_client.parser import text_string_to_metric_families

from tritonup.errors import InferenceError

_COUNTERS = {
    "nv_inference_request_success": "answered",
    "nv_inference_request_failure": "failed",
    "nv_inference_count": "rows",
    "nv_inference_exec_count": "batches",
    "nv_inference_queue_duration_us": "queue_us",
    "nv_inference_compute_input_duration_us": "compute_us",
    "nv_inference_compute_infer_duration_us": "compute_us",
    "nv_inference_compute_output_duration_us": "compute_us",
}
_WAITING = "nv_inference_pending_request_count"
# Errors that Triton has among its successes. Each instance of each load counts its own.
_RETURNED = "tritonup_returned_errors_total"


@dataclass(frozen=True)
class Traffic:
    """What is unknown is `None`."""

    requests: int | None = None
    failures: int | None = None
    waiting: int | None = None
    requests_per_second: float | None = None
    failures_per_second: float | None = None
    mean_batch_size: float | None = None
    queue_ms: float | None = None
    compute_ms: float | None = None
    means_over: str | None = None
    """`window`, or `lifetime` where the window had no answer to take a mean of."""


@dataclass(frozen=True)
class Gpu:
    """The fractions run from 0 to 1."""

    name: str
    utilization: float | None
    memory_utilization: float | None
    memory_total_bytes: int | None = None


@dataclass(frozen=True)
class Reading:
    """One scrape. `counters` are by model and version, which an instance's own label may follow."""

    time: float
    counters: Mapping[tuple[str, str], Counter[str]]
    waiting: Counter[str]
    gpus: tuple[Gpu, ...]

    @classmethod
    def parse(cls, text: str, time: float) -> Self:
        counters: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        waiting: Counter[str] = Counter()
        gpus: dict[str, dict[str, float]] = defaultdict(dict)
        for name, labels, value in samples(text):
            model = labels.get("model", "")
            version = labels.get("version", "")
            if name in _COUNTERS:
                kind = "cancelled" if labels.get("reason") == "CANCELED" else _COUNTERS[name]
                counters[model, version][kind] += int(value)
            elif name == _RETURNED:
                counters[model, f"{version} {labels.get('engine')}"]["returned"] += int(value)
            elif name == _WAITING:
                waiting[model] += int(value)
            elif name.startswith("nv_gpu_"):
                gpus[labels.get("gpu_uuid", "GPU")][name] = value
        return cls(time, dict(counters), waiting, tuple(map(_gpu, sorted(gpus.items()))))

    def traffic(self, model: str, before: "Reading | None") -> Traffic:
        """A model's figures, over all of its versions, since the reading `before`."""
        lifetime: Counter[str] = Counter()
        window: Counter[str] = Counter()
        for key, now in self.counters.items():
            if key[0] == model:
                then = before.counters.get(key, Counter()) if before else now
                lifetime += now
                # A counter that has fallen was started again, by a restart or a reload.
                window += now - then if now >= then else now
        seconds = self.time - before.time if before else 0
        ended = window["answered"] + window["failed"] + window["cancelled"]
        over, basis = ("window", window) if window["answered"] else ("lifetime", lifetime)
        return Traffic(
            requests=lifetime["answered"] + lifetime["failed"] + lifetime["cancelled"],
            failures=lifetime["failed"] + lifetime["returned"],
            waiting=self.waiting[model],
            requests_per_second=ratio(ended, seconds),
            failures_per_second=ratio(window["failed"] + window["returned"], seconds),
            mean_batch_size=ratio(basis["rows"], basis["batches"]),
            queue_ms=ratio(basis["queue_us"] / 1000, basis["answered"]),
            compute_ms=ratio(basis["compute_us"] / 1000, basis["answered"]),
            means_over=over if basis["answered"] else None,
        )


def samples(text: str) -> Iterator[tuple[str, dict[str, str], float]]:
    """Each finite sample's name as it was written, its labels and its value."""
    # Told a counter's type, the parser would add `_total` to its name.
    bare = "\n".join(line for line in text.split("\n") if not line.startswith("#"))
    try:
        families = list(text_string_to_metric_families(bare))
    except (ValueError, IndexError):
        raise InferenceError("The metrics port does not answer in Prometheus's format.") from None
    for family in families:
        for sample in family.samples:
            if math.isfinite(sample.value):
                yield sample.name, sample.labels, sample.value


def ratio(part: float | None, whole: float | None) -> float | None:
    return round(part / whole, 4) if part is not None and whole else None


def _gpu(item: tuple[str, Mapping[str, float]]) -> Gpu:
    name, values = item
    total = values.get("nv_gpu_memory_total_bytes")
    memory = ratio(values.get("nv_gpu_memory_used_bytes"), total)
    return Gpu(name, values.get("nv_gpu_utilization"), memory, int(total) if total else None)
