"""`tritonup bench`: measure a model at rising concurrency."""

import json
import os
import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from tritonup.bench.report import render
from tritonup.bench.results import Results
from tritonup.bench.sweep import MOST_CLIENTS, sweep
from tritonup.errors import InferenceError, TritonupError
from tritonup.settings.values import parse_usd
from tritonup.stack import Stack
from tritonup_cli import measuring
from tritonup_cli.inference.columns import ColumnOption
from tritonup_cli.measuring import InputOption, ModelArgument, ValueArgument, parsed, say
from tritonup_cli.options import JsonOption, StackOption


def bench(
    model: ModelArgument,
    value: ValueArgument = None,
    stack: StackOption = None,
    file: InputOption = None,
    concurrency: Annotated[
        str | None,
        typer.Option(
            metavar="N,N…",
            help="Numbers of clients. By default 1, 2, 4… until throughput stops rising.",
        ),
    ] = None,
    duration: Annotated[
        str, typer.Option(metavar="TIME", help="How long to measure each number of clients.")
    ] = "5s",
    max_tokens: Annotated[
        int | None, typer.Option(min=1, help="A language model's tokens per answer; by default 64.")
    ] = None,
    p95: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Report the best result within this p95, such as 100ms."),
    ] = None,
    api_price: Annotated[
        str | None,
        typer.Option(
            metavar="USD",
            help="An API's price for a million requests, or a million generated tokens of a "
            "language model. Adds the break-even volume.",
        ),
    ] = None,
    hourly_usd: Annotated[
        str | None, typer.Option(metavar="USD", help="The server's price; by default the stack's.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="The HTML report; by default bench-MODEL.html.")
    ] = None,
    as_json: JsonOption = False,
    column: ColumnOption = None,
) -> None:
    """Measure throughput, latency, batching and cost. Exits with 1 if a request fails."""
    levels = measuring.listed("--concurrency", concurrency, measuring.counting_to(MOST_CLIENTS))
    seconds = parsed("--duration", duration, measuring.duration)
    limit = parsed("--p95", p95, measuring.limit_ms)
    price = parsed("--api-price", api_price, parse_usd)
    hourly = parsed("--hourly-usd", hourly_usd, parse_usd)
    report = report or Path("bench-" + re.sub(r"[^\w.-]", "_", model) + ".html")
    _require_writable(report, file)
    found = Stack.find(stack)
    outputs, workload = measuring.find_workload(found, model, value, file, max_tokens, column or ())
    hourly = hourly or outputs.get("hourlyUsd")
    if price and not hourly:
        raise typer.BadParameter(
            "the stack has no price to compare it with. Add --hourly-usd", param_hint="--api-price"
        )
    release, now = outputs.get("release", ""), datetime.now().astimezone()
    results = Results(
        workload.model, found.name, release, workload.source, now, seconds, (), hourly, price, limit
    )
    say(f"Inputs: {workload.source}")
    stopped: BaseException | None = None
    try:
        for level in sweep(outputs, workload, levels, seconds):
            results = replace(results, levels=(*results.levels, level))
            row = results.row(level)
            for cells in (row, row.values()) if len(results.levels) == 1 else (row.values(),):
                line = "  ".join(c.rjust(max(len(h), 6)) for h, c in zip(row, cells, strict=True))
                typer.echo(line, err=as_json)
    except (InferenceError, KeyboardInterrupt) as error:
        stopped = error  # The levels so far are still worth a report.
    if results.levels:
        _finish(results, report, as_json=as_json)
    if stopped:
        raise stopped
    raise typer.Exit(int(not results.best or any(level.load.errors for level in results.levels)))


def _require_writable(report: Path, file: Path | None) -> None:
    if file and report.resolve() == file.resolve():
        raise typer.BadParameter("that would overwrite the input", param_hint="--report")
    place = report if report.exists() else report.absolute().parent
    if report.is_dir() or not report.parent.is_dir() or not os.access(place, os.W_OK):
        raise typer.BadParameter(f"cannot write a file at {report}", param_hint="--report")


def _finish(results: Results, report: Path, *, as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps({**results.to_json(), "report": str(report)}, indent=2))
    else:
        typer.echo("\n".join(["", *results.findings()]))
    try:
        report.write_text(render(results), encoding="utf-8", errors="replace")
    except OSError as error:
        raise TritonupError(f"Cannot write {report}: {error.strerror}.") from None
    say(f"Report: {report}")
