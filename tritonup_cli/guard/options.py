"""Options that are written as the settings are."""

import typer

from tritonup.settings.values import parse_duration, parse_usd


def seconds(text: str) -> int:
    try:
        return int(parse_duration(text).total_seconds())
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def dollars(text: str) -> float:
    try:
        return parse_usd(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
