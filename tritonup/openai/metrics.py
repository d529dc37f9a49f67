"""Requests and tokens by key and model, for Prometheus."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest

_MOST_KEYS = 1000  # Without a gateway, any caller can write the header.
_LONGEST_KEY = 128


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
        self._keys: set[str] = set()

    def count(self, key: str, model: str, route: str, status: int, tokens: tuple[int, int]) -> None:
        if key not in self._keys:
            if len(self._keys) < _MOST_KEYS and len(key) <= _LONGEST_KEY and key.isprintable():
                self._keys.add(key)
            else:
                key = "(other)"
        self._requests.labels(key, model, route, status).inc()
        for kind, count in zip(("prompt", "completion"), tokens, strict=True):
            if count:
                self._tokens.labels(key, model, kind).inc(count)

    def text(self) -> bytes:
        return generate_latest(self._registry)
