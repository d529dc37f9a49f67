"""Requests and tokens by key and model, as a gateway or a lone OpenAI front has counted them."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Self

from tritonup.errors import UnreachableError
from tritonup.ops.figures import samples
from tritonup.ops.server import Reader, ServerAddress

_APIS = {
    "tritonup_openai_requests_total": "openai",
    "tritonup_openai_tokens_total": "openai",
    "tritonup_triton_requests_total": "triton",
}
_START = "tritonup_usage_start_timestamp_seconds"
_COUNTED = "tritonup_usage_counted_timestamp_seconds"
_NO_USE = "/v1/models"  # `status` and `pulumi up` ask for it.
_LAG_SECONDS = 0.7  # nginx holds its lines for a moment, and the agent reads them twice a second.
_WAIT_SECONDS = 5


@dataclass(frozen=True)
class Row:
    key: str | None
    """`None` where there is no gateway."""
    model: str | None
    """`None` over gRPC, and for a request that named no model or was refused before that."""
    api: str
    """`openai`, `http` or `grpc`."""
    requests: int
    failed: int
    limited: int
    """Those that got 429."""
    prompt_tokens: int | None
    completion_tokens: int | None


@dataclass(frozen=True)
class Usage:
    rows: tuple[Row, ...]
    since: float | None
    counted: float | None
    """When a gateway last brought them up to date, by its own clock."""

    @classmethod
    def parse(cls, text: str) -> Self:
        sums: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
        times = {}
        for name, labels, value in samples(text):
            if name not in _APIS:
                times[name] = value
            elif (route := labels.get("route", "")) != _NO_USE:
                api = route if _APIS[name] == "triton" else "openai"
                row = sums[labels.get("key", ""), labels.get("model", ""), api]
                row[labels.get("kind", "requests")] += int(value)
                row[_outcome(labels.get("status", "200"))] += int(value)
        rows = tuple(_row(*series, counts) for series, counts in sorted(sums.items()))
        return cls(rows, times.get(_START), times.get(_COUNTED))


def url(server: ServerAddress) -> str | None:
    """Where the counts are, if anything counts."""
    if server.api_key:
        return f"{server.metrics_url}/usage"
    return server.openai_url and f"{server.openai_url.removesuffix('/v1')}/metrics"


def read(reader: Reader) -> tuple[Usage, bool]:
    """The counts, and whether they hold every request that ended before this call."""
    first = latest = _read_once(reader)
    deadline = time.monotonic() + _WAIT_SECONDS
    while first.counted and (latest.counted or 0) - first.counted < _LAG_SECONDS:
        if time.monotonic() > deadline:
            return latest, False
        time.sleep(0.2)
        latest = _read_once(reader)
    return latest, True


def _read_once(reader: Reader) -> Usage:
    answer = reader.get(str(url(reader.server)))
    if answer.status_code == 401:
        raise UnreachableError("The gateway refuses the stack's apiKey. Run `pulumi up`.")
    if answer.status_code != 200:
        raise UnreachableError(
            f"The server counts nothing yet: it answered {answer.status_code}. Run `pulumi up`, "
            "which starts the counting."
        )
    return Usage.parse(answer.content.decode(errors="replace"))


def _outcome(status: str) -> str:
    if status == "429":
        return "limited"
    return "failed" if status >= "400" and status != "499" else "other"  # 499: the client left.


def _row(key: str, model: str, api: str, counts: Counter[str]) -> Row:
    tokens = (counts["prompt"], counts["completion"]) if api == "openai" else (None, None)
    requests = counts["requests"], counts["failed"], counts["limited"]
    return Row(key or None, model or None, api, *requests, *tokens)
