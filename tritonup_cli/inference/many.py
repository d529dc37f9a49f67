"""A file of rows, with progress on standard error."""

import json
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import typer
from rich import progress as bars
from rich.console import Console

from tritonup.bulk import BulkError, Options, RowCounts, infer_file
from tritonup.bulk.options import ServerLostError
from tritonup.client import Client
from tritonup_cli.inference.terminal import harmless

_LOG_SECONDS = 10


def run_file(
    client: Client,
    model: str,
    input: Path,
    output: Path | None,
    options: Options,
    *,
    as_json: bool,
    why_lost: Callable[[str], str] = str,
) -> None:
    """`why_lost` may put a better cause in place of the message about a server that stays away."""
    display = Display(bar=output is not None)
    try:
        with display.bar:
            done = infer_file(client, model, input, output, options, on_progress=display.show)
    except BulkError as error:
        said = why_lost(str(error)) if isinstance(error, ServerLostError) else str(error)
        raise BulkError(f"{harmless(said)}{kept(display.last, output)}") from None
    except KeyboardInterrupt:
        typer.echo(f"Stopped.{kept(display.last, output)}", err=True)
        raise typer.Exit(130) from None
    if as_json:
        figures = {
            "rows": done.total,
            "failed": done.failed,
            "resumed": done.resumed,
            "seconds": round(done.seconds, 3),
            "rowsPerSecond": round(done.rows_per_second, 1),
        }
        typer.echo(json.dumps(figures), err=output is None)
        for warning in done.warnings:
            typer.echo(harmless(warning), err=True)
    else:
        typer.echo(summary(done, output), err=True)
    if done.failed:
        raise typer.Exit(1)


def summary(done: RowCounts, output: Path | None) -> str:
    pace = f"in {done.seconds:,.1f} s, at {done.rows_per_second:,.1f} a second"
    if done.resumed == done.total:
        text = f"{output} already has all {done.total:,} rows."
    else:
        text = (
            f"Wrote {done.total - done.resumed:,} rows{f' to {output}' if output else ''} {pace}."
        )
    if done.failed:
        text += f" {done.failed:,} failed: see `error` in those rows."
    if done.cut_short:
        text += f" {done.cut_short:,} ended at the token limit, which --max-tokens raises."
    return "\n".join([text, *map(harmless, done.warnings)])


def kept(last: RowCounts | None, output: Path | None) -> str:
    if last is None or output is None or last.done == last.total:
        return ""
    return f"\n{output} has {last.done:,} of {last.total:,} rows. The same command resumes it."


class Display:
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(self, *, bar: bool) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self.bar = bars.Progress(
            bars.BarColumn(),
            bars.TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not (bar and self._console.is_terminal),
        )
        self._task = self.bar.add_task("Checking the input", total=None)
        self._logged = self._warned = time.monotonic()
        self._warned -= _LOG_SECONDS
        self.last: RowCounts | None = None

    def show(self, now: RowCounts) -> None:
        if self.last is None:
            for note in now.notes:
                self._console.print(harmless(note))
            if 0 < now.resumed < now.total:
                self._console.print(f"Resuming after {now.resumed:,} rows.")
        self.last, clock = now, time.monotonic()
        if now.waiting and clock - self._warned >= _LOG_SECONDS:
            self._warned = clock
            self._console.print(f"Waiting for the server. {harmless(now.waiting)}")
        rate = now.rows_per_second
        left = timedelta(seconds=round((now.total - now.done) / rate)) if rate else "?"
        text = (
            f"{now.done:,} of {now.total:,} rows, {now.failed:,} failed, {rate:,.0f}/s, {left} left"
        )
        self.bar.update(
            self._task, total=now.total, completed=now.done, description=text, refresh=True
        )
        if self.bar.disable and clock - self._logged >= _LOG_SECONDS:
            self._logged = clock
            self._console.print(text)
