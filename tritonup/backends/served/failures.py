"""Counts the errors that a backend returns. Triton counts each of them as a success."""

import secrets
from typing import Any

import triton_python_backend_utils as pb_utils


class Failures:
    """Make it last in `initialize`: after a load that fails, nothing would close it."""

    def __init__(self, args: dict[str, str]) -> None:
        # Triton frees a series when any one of its owners unloads, and then crashes on the next
        # use. Instances and reloads overlap, so each must have a series of its own.
        labels = {"model": args["model_name"], "version": args["model_version"]}
        labels["engine"] = secrets.token_hex(4)
        self._family = pb_utils.MetricFamily(
            name="tritonup_returned_errors_total",
            description="Requests answered with an error, which Triton counts as successes.",
            kind=pb_utils.MetricFamily.COUNTER,
        )
        self._metric = self._family.Metric(labels=labels)

    def add(self, count: int = 1) -> None:
        if count:
            self._metric.increment(count)

    def among(self, responses: list[Any]) -> list[Any]:
        self.add(sum(response.has_error() for response in responses))
        return responses

    def close(self) -> None:
        del self._metric  # Triton requires that a metric goes before its family.
        del self._family
