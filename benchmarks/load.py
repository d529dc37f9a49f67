"""A closed-loop load generator: each client sends its next request when the last is answered."""

import asyncio
import json
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp


@dataclass(frozen=True)
class Result:
    rate: float
    """Units of work a second."""
    p95_ms: float


def measure(
    url: str,
    bodies: Sequence[Any],
    *,
    clients: int,
    work: Callable[[Any], int] = lambda answer: 1,
) -> Result:
    """Post every body once. The clock runs from the first request to the last answer."""
    return asyncio.run(_measure(url, [json.dumps(body).encode() for body in bodies], clients, work))


async def _measure(
    url: str, bodies: list[bytes], clients: int, work: Callable[[Any], int]
) -> Result:
    unsent = iter(bodies)
    latencies: list[float] = []

    async def client(session: aiohttp.ClientSession) -> int:
        done = 0
        for body in unsent:
            sent = time.perf_counter()
            async with session.post(url, data=body) as response:
                answer = await response.read()
            if response.status != 200:
                raise RuntimeError(f"{url} answered {response.status}: {answer!r}")
            latencies.append(time.perf_counter() - sent)
            done += work(json.loads(answer))
        return done

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=300)) as session:
        start = time.perf_counter()
        done = await asyncio.gather(*(client(session) for _ in range(clients)))
        seconds = time.perf_counter() - start
    p95 = statistics.quantiles(latencies, n=20, method="inclusive")[-1]
    return Result(sum(done) / seconds, p95 * 1000)
