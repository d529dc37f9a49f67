"""Run a file through a model, or go on where an earlier run stopped."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

from tritonup.bulk.formats import Format, choose_format
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.output import Earlier, catch_up, claim
from tritonup.bulk.pipeline import Pipeline
from tritonup.bulk.rows import TICK_SECONDS, run_through
from tritonup.bulk.source import InputRows
from tritonup.bulk.task import Result, Task
from tritonup.bulk.text import TextFile
from tritonup.client import Client

# The options that change what is written. The others may differ from one run to the next.
_DECISIVE = ("decimal", "encoding", "delimiter", "header", "skip_lines")


@dataclass(frozen=True, kw_only=True)
class RowCounts:
    """Counts of rows, which include those that earlier runs wrote."""

    total: int
    done: int
    failed: int
    resumed: int
    """How many of `done` earlier runs wrote."""
    seconds: float = 0
    """Since this run's first request."""
    waiting: str = ""
    """The server's failure that is being waited out, if any."""
    notes: tuple[str, ...] = ()

    @property
    def rows_per_second(self) -> float:
        return (self.done - self.resumed) / self.seconds if self.seconds else 0


def infer_file(
    client: Client,
    model: str,
    input: str | Path,
    output: str | Path | None,
    options: Options | None = None,
    *,
    on_progress: Callable[[RowCounts], None] = lambda progress: None,
) -> RowCounts:
    """Write a record for each row of `input`, to standard output if `output` is `None`.

    After a `BulkError` or a kill, the same call resumes.
    """
    task = Task.of(client, model, options or Options())
    path = None if output is None else Path(output)
    with ExitStack() as stack:
        source = InputRows(stack.enter_context(TextFile.open(Path(input), task.options)), task)
        form = choose_format(path, source.columns, task.outputs)
        rows, earlier = source.rows(), Earlier()
        stream: IO[bytes] = (
            sys.stdout.buffer
            if path is None
            else stack.enter_context(
                claim(path, identity_of(source, task), any_release=task.options.any_release)
            )
        )
        if path:
            earlier = catch_up(path, stream, form, rows)
        pipeline = stack.enter_context(closing(Pipeline(task)))
        if earlier.answered:
            pipeline.remember(earlier.answered.input, typed=source.typed)
        start = RowCounts(
            total=source.total,
            done=earlier.rows,
            failed=earlier.failed,
            resumed=earlier.rows,
            notes=tuple(source.notes),
        )
        rows = chain([earlier.next_row] if earlier.next_row else [], rows)
        batches = run_through(pipeline, rows, typed=source.typed, size_of=_text_size)
        end = _write(batches, stream, form, pipeline, start, on_progress)
        source.file.require_unchanged()
        return end


async def ainfer_file(
    client: Client,
    model: str,
    input: str | Path,
    output: str | Path | None,
    options: Options | None = None,
    *,
    on_progress: Callable[[RowCounts], None] = lambda progress: None,
) -> RowCounts:
    """`infer_file`, for asyncio. Cancelling it stops the run, which can then be resumed."""
    loop, cancelled = asyncio.get_running_loop(), threading.Event()

    def report(progress: RowCounts) -> None:
        if cancelled.is_set():
            raise BulkError("The run was cancelled.")
        loop.call_soon_threadsafe(on_progress, progress)

    run = asyncio.create_task(
        asyncio.to_thread(infer_file, client, model, input, output, options, on_progress=report)
    )
    try:
        return await asyncio.shield(run)
    except asyncio.CancelledError:
        cancelled.set()
        with suppress(BulkError):
            await run  # So that the output is unlocked when the caller goes on.
        raise


def _write(
    batches: Iterable[list[Result]],
    stream: IO[bytes],
    form: Format,
    pipeline: Pipeline,
    start: RowCounts,
    on_progress: Callable[[RowCounts], None],
) -> RowCounts:
    done, failed, started = start.done, start.failed, time.monotonic()

    def report() -> RowCounts:
        seconds, waiting = time.monotonic() - started, pipeline.sender.trouble
        now = replace(start, done=done, failed=failed, seconds=seconds, waiting=waiting)
        on_progress(now)
        return now

    last = report()
    try:
        for results in batches:
            # With the first row, so that a run that gets nowhere leaves a file free to reuse.
            header = form.header if results and not done else b""
            stream.write(header + b"".join(form.opening(r) + form.closing(r) for r in results))
            stream.flush()
            done += len(results)
            failed += sum(result.error is not None for result in results)
            if time.monotonic() - started - last.seconds >= TICK_SECONDS:
                last = report()
    finally:
        last = report()
    return last


def identity_of(source: InputRows, task: Task) -> dict[str, Any]:
    options, signature = task.options, task.signature
    tensors = [[s.name, s.datatype, s.shape] for s in signature.required_inputs]
    return {
        "input": source.file.digest(),
        "model": [task.model, options.version, tensors, list(task.outputs.items())],
        "release": task.client.release,
        "options": {
            **{name: getattr(options, name) for name in _DECISIVE},
            "parameters": dict(options.parameters),
            "columns": dict(options.columns),
            "format": source.format,
            "chat": options.chat.digest if options.chat else None,
        },
    }


def _text_size(row: Any) -> int:
    """Roughly: a row's other columns stay in memory too, until it is written."""
    values = row.values() if isinstance(row, dict) else [row]
    return sum(len(value) for value in values if isinstance(value, str | list))
