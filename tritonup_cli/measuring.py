"""What `bench` and `tune` share: their options, and finding the model and its inputs."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from tritonup.app.source import AppSpec, sample_folder
from tritonup.bench.inputs import choose_workload
from tritonup.bench.workload import Workload
from tritonup.client import connect, require_served
from tritonup.ops.running import Running
from tritonup.repository.config import composed
from tritonup.stack import Stack
from tritonup_cli.inference.columns import chosen_columns

ModelArgument = Annotated[str, typer.Argument(help="The model's name.")]
ValueArgument = Annotated[
    str | None,
    typer.Argument(
        help="What to send, as for `tritonup infer`. By default the model's sample_request.json, "
        "else a request made up from its config."
    ),
]
InputOption = Annotated[
    Path | None,
    typer.Option("--input", "-i", help="Send this file's rows in turn: text, JSON Lines or CSV."),
]

_MICROSECONDS = {"us": 1, "µs": 1, "ms": 1000, "s": 1_000_000}


def model_folder(stack: Stack, model: str) -> Path:
    """Where the model's own files are."""
    settings = stack.settings()
    if settings.app:
        return sample_folder(AppSpec.of(settings, stack.project.root).script, model)
    root = stack.project.root / settings.model_repository.expanduser()
    return next((one for one in root.glob("*") if composed(one.name) == model), root / model)


def find_workload(
    stack: Stack,
    model: str,
    value: str | None,
    file: Path | None,
    max_tokens: int | None = None,
    columns: Sequence[str] = (),
) -> tuple[dict[str, Any], Workload]:
    """The stack's outputs, and what to send to it."""
    if value is not None and file is not None:
        raise typer.BadParameter("give a value or --input, and not both")
    if columns and file is None:
        raise typer.BadParameter("--column needs --input FILE")
    outputs = dict(Running.of(stack).outputs_to_measure(say))
    with connect(outputs) as client:
        require_served(outputs, model := composed(model))
        folder = model_folder(stack, model)
        chosen = chosen_columns(client.signature(model), columns) if columns else {}
        return outputs, choose_workload(
            client,
            model,
            folder=folder,
            value=value,
            file=file,
            max_tokens=max_tokens,
            columns=chosen,
        )


def microseconds(text: str) -> int:
    """Read `500us`, `100ms` or `1.5s`, up to ten minutes."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(us|µs|ms|s)", text.strip().lower())
    if text.strip() == "0":
        return 0
    if not match or (value := float(match[1]) * _MICROSECONDS[match[2]]) > 600e6:
        raise ValueError(f"`{text[:40]}` is not a time such as 500us, 100ms or 2s, up to 600s")
    return round(value)


def limit_ms(text: str) -> float:
    """Read a limit on latency."""
    if not (value := microseconds(text)):
        raise ValueError("a limit on latency must be above 0")
    return value / 1000


def counting_to(most: int) -> Callable[[str], int]:
    """A reader of whole numbers from 1."""

    def read(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text.strip()) or not 1 <= int(text) <= most:
            raise ValueError(f"`{text[:40]}` is not a whole number from 1 to {most}")
        return int(text)

    return read


def parsed(option: str, text: str | None, read: Callable[[str], Any]) -> Any:
    """The option's value, if it was given. A fault is wrong usage."""
    try:
        return None if text is None else read(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def listed(option: str, text: str | None, read: Callable[[str], int]) -> list[int]:
    """The values between the commas, in rising order."""
    return parsed(option, text, lambda whole: sorted(set(map(read, whole.split(","))))) or []


def duration(text: str) -> float:
    """Read how long a load runs, in seconds."""
    if (seconds := microseconds(text) / 1e6) < 0.1:
        raise ValueError("a load must run for at least 100ms")
    return seconds


def say(line: str) -> None:
    """Progress, which stays out of standard output."""
    try:
        typer.echo(line, err=True)
    except OSError:  # A terminal that has closed must not keep a server from being restored.
        return
