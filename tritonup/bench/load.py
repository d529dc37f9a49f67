"""A closed loop of clients: each sends its next request when its last is answered."""

import asyncio
import itertools
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

import numpy as np

from tritonup.errors import InferenceError
from tritonup.redaction import redact

_PAUSE_AFTER_FAILURE = 0.05


@dataclass(frozen=True)
class Reply:
    """What a language model's answer adds to a request's duration."""

    tokens: int = 0
    first_token_at: float | None = None
    """By `time.perf_counter`."""


Send = Callable[[int], Awaitable[Reply]]
"""Sends the request that has this number. A failure raises `InferenceError`."""
Transport = Callable[[int], AbstractAsyncContextManager[Send]]
"""Opens connections for this many clients."""


@dataclass(frozen=True)
class Percentiles:
    """In milliseconds."""

    p50: float
    p95: float
    p99: float

    @classmethod
    def of(cls, seconds: list[float]) -> "Percentiles":
        return cls(*(np.percentile(seconds, (50, 95, 99)) * 1000).tolist())


@dataclass(frozen=True)
class Load:
    """The steady state at one number of clients. Only answered requests count in the rates."""

    concurrency: int
    requests: int
    requests_per_second: float
    latency: Percentiles
    tokens_per_second: float | None = None
    first_token: Percentiles | None = None
    generating: float | None = None
    """The mean number of answers between their first token and their last."""
    errors: int = 0
    first_error: str = ""

    @property
    def rate(self) -> float:
        """Tokens a second for a language model, else requests."""
        return self.tokens_per_second or self.requests_per_second


@dataclass(frozen=True)
class Record:
    """One answered request."""

    start: float
    end: float
    reply: Reply


def measure(transport: Transport, concurrency: int, seconds: float) -> Load:
    """Warm up, then measure for `seconds`, or until every client has sent a request in them."""
    return asyncio.run(_Loop(concurrency, seconds).run(transport))


def summarize(records: list[Record], opened: float, closed: float, concurrency: int) -> Load:
    """The figures of a window, from all the requests that overlap it."""

    def overlap(start: float, end: float) -> float:
        return max(0.0, min(end, closed) - max(start, opened))

    # A batch's answers arrive together, so whole requests would make a short window's rate jump.
    # Each counts by the share of its duration that lies in the window.
    shares = [overlap(one.start, one.end) / max(one.end - one.start, 1e-9) for one in records]
    inside = [one for one in records if opened <= one.start <= closed]
    seconds = closed - opened
    tokens = sum(share * one.reply.tokens for share, one in zip(shares, records, strict=True))
    firsts = [at - one.start for one in inside if (at := one.reply.first_token_at)]
    generating = sum(overlap(at, one.end) for one in records if (at := one.reply.first_token_at))
    return Load(
        concurrency=concurrency,
        requests=len(inside),
        requests_per_second=sum(shares) / seconds,
        latency=Percentiles.of([one.end - one.start for one in inside]),
        tokens_per_second=tokens / seconds or None,
        first_token=Percentiles.of(firsts) if firsts else None,
        generating=generating / seconds or None,
    )


class _Loop:
    """The load stays on until the window's last request has ended, or those would look faster."""

    def __init__(self, concurrency: int, seconds: float) -> None:
        self._concurrency, self._seconds = concurrency, seconds
        self._numbers = itertools.count()
        self._records: list[Record] = []
        self._errors, self._first_error = 0, ""
        self._opened = self._closed = math.inf
        self._warm_at = math.inf
        # The clients that have yet to: end a request; start one in the window; end their last one.
        self._cold, self._absent, self._busy = (set(range(concurrency)) for _ in range(3))

    async def run(self, transport: Transport) -> Load:
        async with transport(self._concurrency) as send:
            self._warm_at = time.perf_counter() + min(1.0, self._seconds / 5)
            clients = [asyncio.create_task(self._client(send, n)) for n in range(self._concurrency)]
            try:
                await asyncio.gather(*clients)
            finally:
                for client in clients:
                    client.cancel()
        if not any(self._opened <= one.start <= self._closed for one in self._records):
            raise InferenceError(
                f"Every request failed at a concurrency of {self._concurrency}. {self._first_error}"
            )
        load = summarize(self._records, self._opened, self._closed, self._concurrency)
        return replace(load, errors=self._errors, first_error=self._first_error)

    async def _client(self, send: Send, client: int) -> None:
        while self._goes_on(client, start := time.perf_counter()):
            try:
                reply = await send(next(self._numbers))
            except InferenceError as error:
                self._errors += 1
                self._first_error = self._first_error or redact(str(error))
                await asyncio.sleep(_PAUSE_AFTER_FAILURE)
            else:
                self._records.append(Record(start, time.perf_counter(), reply))
            self._cold.discard(client)

    def _goes_on(self, client: int, now: float) -> bool:
        if self._opened == math.inf:
            if self._cold or now < self._warm_at:
                return True
            self._opened = now
        if self._closed == math.inf:
            if self._absent or now < self._opened + self._seconds:
                self._absent.discard(client)
                return True
            self._closed = now
        self._busy.discard(client)
        return bool(self._busy)
