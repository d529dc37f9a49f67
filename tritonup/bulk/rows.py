"""Run rows that a program already has."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing
from itertools import starmap
from typing import Any

from tritonup.bulk.options import Options
from tritonup.bulk.pipeline import Pipeline
from tritonup.bulk.task import Result, Task
from tritonup.client import Client

TICK_SECONDS = 0.25
# When a source has given nothing for this long, its batch goes as it is.
_LINGER_SECONDS = 0.02


def infer_rows(
    client: Client, model: str, rows: Iterable[Any], options: Options | None = None
) -> Generator[Result, None, None]:
    """Yield each row's result in order, reading only a bounded number of rows ahead.

    A row is the value of the model's one input, or a mapping that holds its inputs.
    """
    with closing(Pipeline(Task.of(client, model, options or Options()))) as pipeline:
        for results in run_through(pipeline, starmap(Result, enumerate(rows, 1))):
            yield from results


def run_through(
    pipeline: Pipeline,
    rows: Iterable[Result],
    *,
    typed: bool = True,
    size_of: Callable[[Any], int] = lambda row: 0,
) -> Iterator[list[Result]]:
    """Yield the results in order. During a long wait, empty lists let the caller show progress."""

    def take(head: Future[None]) -> list[Result]:
        return pipeline.take() if head.done() or wait([head], TICK_SECONDS).done else []

    for row in rows:
        pipeline.add(row, typed=typed, size=size_of(row.input))
        while (head := pipeline.head) and (pipeline.full or head.done()):
            yield take(head)
    pipeline.flush()
    while head := pipeline.head:
        yield take(head)
    yield pipeline.rest()


async def ainfer_rows(
    client: Client,
    model: str,
    rows: Iterable[Any] | AsyncIterable[Any],
    options: Options | None = None,
) -> AsyncGenerator[Result, None]:
    """`infer_rows`, for asyncio. Results keep coming while an async source waits."""
    task = await asyncio.to_thread(Task.of, client, model, options or Options())
    room = asyncio.Event()

    async def feed() -> None:
        line = 0
        async for row in _each(rows):
            line += 1
            pipeline.add(Result(line, row))
            while pipeline.full:
                room.clear()
                await room.wait()
            if line % task.batch_size == 0:
                await asyncio.sleep(0)

    with closing(Pipeline(task)) as pipeline:
        feeder = asyncio.create_task(feed())
        try:
            while True:
                if not pipeline.head:
                    await asyncio.wait([feeder], timeout=_LINGER_SECONDS)
                    pipeline.flush()
                if head := pipeline.head:
                    await asyncio.wrap_future(head)
                    results = pipeline.take()
                    room.set()
                    for result in results:
                        yield result
                elif feeder.done():
                    break
            feeder.result()
            for result in pipeline.rest():
                yield result
        finally:
            feeder.cancel()
            await asyncio.wait([feeder])


async def _each(rows: Iterable[Any] | AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
    if isinstance(rows, AsyncIterable):
        async for row in rows:
            yield row
    else:
        for row in rows:
            yield row
