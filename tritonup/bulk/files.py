"""Run a file through a model, or go on where an earlier run stopped."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from tritonup.bulk.destination import open_destination
from tritonup.bulk.formats import Format
from tritonup.bulk.inputs.opening import open_input
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.pipeline import Pipeline
from tritonup.bulk.rows import TICK_SECONDS, run_through
from tritonup.bulk.task import Result
from tritonup.client import Client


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
    cut_short: int = 0
    """How many of a language model's answers in this run ended at the token limit."""
    tokens: int = 0
    """Of this run's prompts and answers, where the server counts them."""
    warnings: tuple[str, ...] = ()
    """What this run's rows lack, though they did not fail. It is known only at the end."""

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
    options, path = options or Options(), None if output is None else Path(output)
    with ExitStack() as stack:
        source = stack.enter_context(open_input(client, model, Path(input), options))
        to = stack.enter_context(open_destination(source, path, any_release=options.any_release))
        pipeline, earlier = stack.enter_context(closing(Pipeline(source.task))), to.earlier
        if earlier.answered:
            pipeline.remember(earlier.answered, typed=source.typed)
        start = RowCounts(
            total=source.total,
            done=earlier.rows,
            failed=earlier.failed,
            resumed=earlier.rows,
            notes=tuple(source.notes),
        )
        batches = run_through(pipeline, to.rows, typed=source.typed, size_of=_text_size)
        done = _write(batches, to.stream, to.form, pipeline, start, on_progress)
        return replace(done, warnings=source.warnings())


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
    cut = tokens = 0

    def report() -> RowCounts:
        seconds, waiting = time.monotonic() - started, pipeline.sender.trouble
        now = replace(
            start,
            done=done,
            failed=failed,
            cut_short=cut,
            tokens=tokens,
            seconds=seconds,
            waiting=waiting,
        )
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
            tokens += sum(sum(result.tokens or ()) for result in results)
            cut += sum((r.output or {}).get("finish_reason") == "length" for r in results)
            if time.monotonic() - started - last.seconds >= TICK_SECONDS:
                last = report()
    finally:
        last = report()
    return last


def _text_size(row: Any) -> int:
    """Roughly: a row's other columns stay in memory too, until it is written."""
    values = row.values() if isinstance(row, dict) else [row]
    return sum(len(value) for value in values if isinstance(value, str | list))
