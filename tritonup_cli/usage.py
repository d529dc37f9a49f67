"""`tritonup usage`: requests and tokens by key and model."""

import json
from dataclasses import asdict
from datetime import UTC, datetime

import typer
from pydantic.alias_generators import to_camel
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tritonup.errors import UnsupportedError
from tritonup.monitoring import usage as counts
from tritonup.ops.running import Running
from tritonup.ops.scrub import printable
from tritonup.ops.server import reading
from tritonup.stack import Stack
from tritonup.targets import TARGETS, Feature
from tritonup_cli.options import JsonOption, StackOption

_FIGURES = ("Requests", "Failed", "Limited", "Tokens\nin", "Tokens\nout")
_STALE = (
    "The host has stopped counting, and these figures are old. `pulumi up` starts it again, and "
    "no request is lost meanwhile."
)
_FRONT_ALONE = (
    "There is no gateway, so these are only the calls to the OpenAI front since it started. With "
    "several replicas they are one pod's. `tritonup status` has Triton's own figures."
)


def usage(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Show the requests and the tokens of each API key, by model."""
    running = Running.of(Stack.find(stack))
    running.require_feature(Feature.MONITOR)
    running.require("httpUrl")
    no_gateway = TARGETS[running.target].lacks.get(Feature.GATEWAY)
    with running.reach() as server, reading(server) as reader:
        if not counts.url(server):
            raise UnsupportedError(
                f"{no_gateway} So only the OpenAI front could count its calls, and this stack has "
                "none. Run `pulumi config set openai true` and `pulumi up`, or `tritonup status` "
                "for Triton's own figures."
            )
        found, fresh = counts.read(reader)
    notes = [_FRONT_ALONE] if no_gateway else [] if fresh else [_STALE]
    if unused := sorted({*(running.outputs.get("apiKeys") or ())} - {r.key for r in found.rows}):
        notes.append(f"These keys have made no request: {', '.join(unused)}.")
    since = datetime.fromtimestamp(int(found.since), UTC) if found.since else None
    if as_json:
        rows = [{to_camel(k): v for k, v in asdict(row).items()} for row in found.rows]
        report = {"stack": running.stack.name, "since": since and since.isoformat()}
        typer.echo(json.dumps({**report, "usage": rows, "notes": notes}, indent=2))
    else:
        period = f" since {since:%Y-%m-%d %H:%M} UTC" if since else ""
        typer.echo(f"{running.stack.name}: {'use' if found.rows else 'no requests'}{period}")
        if found.rows:
            _print(found.rows)
        for note in notes:
            typer.echo(note)
    if not fresh:
        raise typer.Exit(1)


def _print(rows: tuple[counts.Row, ...]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in ("Key", "Model", "API"):
        table.add_column(title, overflow="fold")
    for title in _FIGURES:
        table.add_column(title, justify="right", no_wrap=True)
    for row in rows:
        names = (Text(printable(name or "-")) for name in (row.key, row.model, row.api))
        figures = row.requests, row.failed, row.limited, row.prompt_tokens, row.completion_tokens
        table.add_row(*names, *("-" if figure is None else f"{figure:,}" for figure in figures))
    console = Console(highlight=False)
    # In a pipe or a file, a row stays one line.
    (console if console.is_terminal else Console(highlight=False, width=1000)).print(table)
