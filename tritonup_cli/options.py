"""Options that several commands take. Amounts and durations are written as in the settings."""

import re
from typing import Annotated

import typer

from tritonup.guard.ledger import ID_PATTERN
from tritonup.settings.values import parse_duration, parse_usd


def seconds(text: str) -> int:
    try:
        return int(parse_duration(text).total_seconds())
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def deployment_id(text: str) -> str:
    """Only a whole id: a part of one would match no server, and read as one that is gone."""
    if not re.fullmatch(ID_PATTERN, whole := text.strip().lower()):
        raise typer.BadParameter("give all 16 digits, as `tritonup reap --dry-run` prints them")
    return whole


def dollars(text: str) -> float:
    try:
        return parse_usd(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


StackOption = Annotated[
    str | None,
    typer.Option("--stack", "-s", help="The stack; by default the selected one, else `local`."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DeploymentOption = Annotated[
    str | None,
    typer.Option(
        parser=deployment_id,
        metavar="ID",
        help="The deployment's id, when the state is lost.",
    ),
]
