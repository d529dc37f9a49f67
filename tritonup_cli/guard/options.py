"""Options that are written as the settings are."""

import re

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
