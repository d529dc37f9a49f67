"""A SageMaker endpoint's figures and log, as CloudWatch has them."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from tritonup.ops.figures import Gpu, Traffic, ratio
from tritonup.targets.sagemaker.account import Account, explained
from tritonup.targets.sagemaker.guard.endpoints import Endpoint

WINDOW_SECONDS = 300
# The newest minutes are still being filled, and would make a rate look too low.
LAG_SECONDS = 120
_POLL_SECONDS = 2
# How far behind the newest event another instance's can still arrive.
_LATE_MS = 60_000
_LOOK_BACK_SECONDS = (60, 900, 4 * 3600, 2 * 86400, None)


def figures(account: Account, endpoint: Endpoint, now: float) -> tuple[Traffic, list[Gpu]]:
    """Over the last five minutes that CloudWatch has whole."""
    end = int(now - LAG_SECONDS) // 60 * 60

    def points(metric: str, namespace: str = "AWS/SageMaker") -> list[dict[str, Any]]:
        return [
            point
            for variant in endpoint.variants
            for point in account.client("cloudwatch").get_metric_statistics(
                Namespace=namespace,
                MetricName=metric,
                Dimensions=[
                    {"Name": "EndpointName", "Value": endpoint.name},
                    {"Name": "VariantName", "Value": variant},
                ],
                StartTime=end - WINDOW_SECONDS,
                EndTime=end,
                Period=60,
                Statistics=["Sum", "SampleCount"],
            )["Datapoints"]
        ]

    def total(metric: str) -> float:
        return float(sum(point["Sum"] for point in points(metric)))

    def mean(metric: str, unit: float, namespace: str = "AWS/SageMaker") -> float | None:
        found = points(metric, namespace)
        return ratio(sum(p["Sum"] for p in found) / unit, sum(p["SampleCount"] for p in found))

    with explained("read the endpoint's metrics"):
        failures = total("Invocation4XXErrors") + total("Invocation5XXErrors")
        latency_ms = mean("ModelLatency", 1000)
        traffic = Traffic(
            requests_per_second=ratio(total("Invocations"), WINDOW_SECONDS),
            failures_per_second=ratio(failures, WINDOW_SECONDS),
            compute_ms=latency_ms,
            means_over=None if latency_ms is None else "window",
        )
        busy, memory = (
            mean(metric, 100, "/aws/sagemaker/Endpoints")
            for metric in ("GPUUtilization", "GPUMemoryUtilization")
        )
    return traffic, [] if busy is None else [Gpu("sum of an instance's", busy, memory)]


def log_lines(account: Account, group: str, *, lines: int, follow: bool) -> Iterator[str]:
    """The last events of all of a log group's streams, and with `follow` those to come."""
    seen: dict[str, int] = {}

    def unseen(start_ms: int) -> Iterator[str]:
        with explained(f"read the log group {group}"):
            pages = account.client("logs").get_paginator("filter_log_events")
            for page in pages.paginate(logGroupName=group, startTime=start_ms, interleaved=True):
                for event in page["events"]:
                    key = f"{event['logStreamName']}/{event['eventId']}"
                    if key not in seen:
                        seen[key] = event["timestamp"]
                        yield event["message"]

    # CloudWatch searches only forwards, so the window grows until it holds enough.
    for seconds in _LOOK_BACK_SECONDS:
        seen.clear()
        start = int((time.time() - seconds) * 1000) if seconds else 0
        last = deque(unseen(start), maxlen=lines)
        if len(last) == lines:
            break
    yield from last
    while follow:
        time.sleep(_POLL_SECONDS)
        start = max(start, max(seen.values(), default=0) - _LATE_MS)
        for key in [key for key, when in seen.items() if when < start]:
            del seen[key]
        yield from unseen(start)
