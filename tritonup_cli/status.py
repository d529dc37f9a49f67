"""`tritonup status`: a deployment's health, traffic and spend."""

import json
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Annotated

import typer
from rich.console import Console
from rich.live import Live

from tritonup.client import served_models
from tritonup.errors import TritonupError
from tritonup.front.companion import OUTPUT
from tritonup.guard.health import NOT_WORKING
from tritonup.ops.report import DeploymentStatus, Health, ModelStatus
from tritonup.ops.running import SLOW_SECONDS, Running
from tritonup.stack import Stack
from tritonup_cli.ops import view
from tritonup_cli.ops.bill import add_bill
from tritonup_cli.ops.interrupt import until_stopped
from tritonup_cli.options import JsonOption, StackOption

_WELL = (Health.READY, Health.ASLEEP, Health.WAKING)
_PIPE_WIDTH = 400  # So that a pipe gets whole lines.


def status(
    stack: StackOption = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it live; with --json, one object a line.")
    ] = False,
    interval: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long each rate is measured, 0.1 to 3600.")
    ] = 2,
    as_json: JsonOption = False,
) -> None:
    """Show a deployment's health, models, traffic, GPU use, spend and time left.

    It exits with 1 when a model is not ready, the guard is not working or a certificate is amiss.
    It does not count as use for `idleTimeout`.
    """
    if not 0.1 <= interval <= 3600:
        raise typer.BadParameter("it must be from 0.1 to 3600 seconds", param_hint="--interval")
    console = Console()
    if not console.is_terminal:
        console = Console(width=_PIPE_WIDTH)
    with closing(reports(Stack.find(stack), interval)) as coming:
        if watch:
            with until_stopped():
                _watch(coming, console, as_json=as_json)
            return
        report = next(coming)
    if as_json:
        typer.echo(json.dumps(report.as_json(), indent=2))
    else:
        console.print(view.render(report))
    amiss = report.certificate and report.certificate.problem
    if report.health not in _WELL or report.guard == NOT_WORKING or amiss:
        raise typer.Exit(1)


def reports(stack: Stack, interval: float) -> Generator[DeploymentStatus, None, None]:
    """A report for each `interval`, which is also the window of its rates."""
    running, read = Running.of(stack), time.monotonic()
    try:
        while True:
            status = _outline(running)
            running.observe(status, interval)
            add_bill(running, status)
            yield status
            time.sleep(interval)
            if time.monotonic() - read > SLOW_SECONDS:  # A `pulumi up` may have run meanwhile.
                with suppress(TritonupError):
                    if (fresh := Running.of(stack)) != running:
                        running.close()
                        running = fresh
                read = time.monotonic()
    finally:
        running.close()


def _outline(running: Running) -> DeploymentStatus:
    outputs = running.outputs
    engines = outputs.get("engines") or {}
    return DeploymentStatus(
        stack=running.stack.name,
        target=running.target,
        health=Health.UNREACHABLE,
        release=outputs.get("release"),
        address=running.address,
        models=[ModelStatus(name, engines.get(name)) for name in served_models(outputs)],
        openai_base_url=outputs.get(OUTPUT),
    )


def _watch(coming: Iterator[DeploymentStatus], console: Console, *, as_json: bool) -> None:
    if as_json:
        for report in coming:
            typer.echo(json.dumps(report.as_json()))
    elif console.is_terminal and not console.is_dumb_terminal:
        with Live("Measuring...", console=console, auto_refresh=False) as live:
            live.refresh()
            for report in coming:
                live.update(view.render(report), refresh=True)
    else:
        for report in coming:
            console.print(view.render(report), "")
