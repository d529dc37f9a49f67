"""One way to load every contender: JSON over HTTP, in the loop of `tritonup bench`."""

import asyncio
import functools
import json
import multiprocessing
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.verdict import Figure
from tritonup.bench.load import Reply, Send, measure
from tritonup.bench.transports import open_session

CLIENTS = 32
# One Python process cannot keep a GPU's server busy.
LOADERS = max(1, min(4, len(os.sched_getaffinity(0)) // 4))


@dataclass(frozen=True)
class Endpoint:
    """`outputs` are those of a stack; for a peer, only `httpUrl`."""

    outputs: Mapping[str, Any]
    path: str
    bodies: Sequence[Any]
    tokens_key: str = "num_output_tokens"

    def load(self, seconds: float, clients: int = CLIENTS) -> Figure:
        """Requests a second, or tokens where the answers count them."""
        if LOADERS == 1 or clients % LOADERS:
            return self._load(seconds, clients)
        shares = [replace(self, bodies=self.bodies[first::LOADERS]) for first in range(LOADERS)]
        jobs = [_loaders().submit(share._load, seconds, clients // LOADERS) for share in shares]
        figures = [job.result() for job in jobs]
        return Figure(sum(one.rate for one in figures), max(one.p95_ms for one in figures))

    def _load(self, seconds: float, clients: int) -> Figure:
        encoded = [json.dumps(body).encode() for body in self.bodies]

        @asynccontextmanager
        async def transport(clients: int) -> AsyncIterator[Send]:
            async def send(number: int) -> Reply:
                answer = await self._post(session, encoded[number % len(encoded)])
                return Reply(answer.get(self.tokens_key, 0))

            async with open_session(self.outputs) as session:
                yield send

        load = measure(transport, clients, seconds)
        return Figure(load.rate, load.latency.p95)

    def answers(self, count: int) -> list[Any]:
        """To the first bodies, sent at once so that they are batched."""

        async def ask() -> list[Any]:
            async with open_session(self.outputs) as session:
                bodies = (json.dumps(body).encode() for body in self.bodies[:count])
                return await asyncio.gather(*(self._post(session, body) for body in bodies))

        return asyncio.run(ask())

    async def _post(self, session: Any, body: bytes) -> Any:
        url, headers = self.outputs["httpUrl"] + self.path, {"Content-Type": "application/json"}
        async with session.post(url, data=body, headers=headers) as response:
            answer = await response.read()
        if response.status != 200:
            raise RuntimeError(f"{url} answered {response.status}: {answer[:500]!r}")
        return json.loads(answer)


@functools.cache
def _loaders() -> ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(LOADERS, context, _start, (context.Barrier(LOADERS),))
    for job in [pool.submit(int) for _ in range(LOADERS)]:
        job.result()
    return pool


def _start(others: Any) -> None:
    """Loaders that began at different times would each have more than their share of a server."""
    others.wait(120)
