"""Requests and tokens by key and model, for Prometheus."""

import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from urllib.parse import quote

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

_MOST_KEYS = 1000  # Without a gateway, any caller can write the header.
_LONGEST_KEY = 128
_NO_USE = "/v1/models"


class Metrics:
    def __init__(self, in_flight: Callable[[], float]) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "tritonup_openai_requests",
            "Requests that have ended. The status is 499 if the client left.",
            ["key", "model", "route", "status"],
            registry=registry,
        )
        self._tokens = Counter(
            "tritonup_openai_tokens",
            "Tokens of prompts and of completions.",
            ["key", "model", "kind"],
            registry=registry,
        )
        Gauge(
            "tritonup_openai_requests_in_flight", "Requests under way.", registry=registry
        ).set_function(in_flight)
        Gauge(
            "tritonup_usage_start_timestamp_seconds", "When the counts began.", registry=registry
        ).set(time.time())
        self._keys: set[str] = set()
        self.log: FileIO | None = None
        """Gets a line for each request, so that a host's counts outlive this process."""

    def count(self, key: str, model: str, route: str, status: int, tokens: tuple[int, int]) -> None:
        if key not in self._keys:
            if len(self._keys) < _MOST_KEYS and len(key) <= _LONGEST_KEY and key.isprintable():
                self._keys.add(key)
            else:
                key = "(other)"
        if self.log and route != _NO_USE:
            fields = (key, route, status, quote(model, safe="", errors="replace"), *tokens)
            with suppress(OSError):  # A full disk must not fail the request.
                self.log.write("\t".join(map(str, fields)).encode() + b"\n")
        self._requests.labels(key, model, route, status).inc()
        for kind, count in zip(("prompt", "completion"), tokens, strict=True):
            if count:
                self._tokens.labels(key, model, kind).inc(count)

    def text(self) -> bytes:
        return generate_latest(self._registry)
