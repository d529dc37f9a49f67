"""Types of settings, which accept values as people write them and as Pulumi passes them."""

import json
import re
import unicodedata
from datetime import timedelta
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, SecretStr, ValidatorFunctionWrapHandler

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}
_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_LONGEST = timedelta(days=3650)
_USD = re.compile(r"(?:usd|us\$|\$)?\s*([0-9.,]{1,20})\s*(?:usd|\$)?")
_MOST_ALIASES, _LONGEST_ALIAS = 200, 200
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SIZE = re.compile(r"[0-9]{1,12}(\.[0-9]{1,9})? ?([KMG]i?)?B", re.I | re.A)


def parse_duration(value: object) -> timedelta:
    """Read `90m`, `8H`, `1h30m` or `2 days`. Raises `ValueError`, also for a bare number."""
    if isinstance(value, timedelta):
        return value
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"`{text}` has no unit: write {text}m for minutes or {text}h for hours")
    if re.fullmatch(rf"{_NUMBER}\s*M", str(value).strip()):
        raise ValueError(
            f"`{value}` could mean minutes or months: write {text}, or a number of days"
        )
    parts = (
        _PART.findall(text) if len(text) <= 64 and re.fullmatch(f"({_PART.pattern})+", text) else []
    )
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"`{text[:64]}` is not a duration such as 90m, 8h, 1h30m or 2d")
    seconds = sum(Decimal(number) * _UNITS[unit] for number, unit in parts)
    if not 1 <= seconds <= _LONGEST.total_seconds():
        raise ValueError(f"`{text}` is not between one second and {_LONGEST.days} days")
    return timedelta(seconds=int(seconds))


def parse_usd(value: object) -> float:
    """Read `14`, `$14`, `14.50 USD` or `$1,200.00`. Raises `ValueError`, also for `14,50`."""
    text = str(value).strip()
    match = _USD.fullmatch(text.lower())
    amount = match[1] if match else ""
    # "1,200" is twelve hundred only where a dollar sign or cents show the notation.
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", amount) and ("$" in text or "." in text):
        amount = amount.replace(",", "")
    if "," in amount:
        raise ValueError(f"the comma in `{text}` is ambiguous: write 14.50 or 1200")
    if not re.fullmatch(_NUMBER, amount) or float(amount) <= 0:
        raise ValueError(f"`{text[:64]}` is not a positive amount of US dollars, such as 14")
    return float(amount)


def parse_size(value: object, parse: ValidatorFunctionWrapHandler, *, most_gib: int) -> ByteSize:
    """A number alone is more likely to mean megabytes than bytes, so it is refused."""
    if isinstance(value, ByteSize) or _SIZE.fullmatch(str(value).strip()):
        size: ByteSize = parse(value)
        if 1 << 10 <= size <= most_gib << 30:
            return size
    raise ValueError(
        f"must be a size from 1KiB to {most_gib}GiB, with its unit, such as 100MB or 1.5GiB"
    )


def structured(value: object) -> object:
    """Pulumi passes lists and maps as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def _names(value: object) -> object:
    value = structured(value)
    if isinstance(value, str):
        value = [word.strip(" '\"") for word in value.strip().strip("[]").split(",")]
    if isinstance(value, list | tuple):
        if any(isinstance(item, dict | list) for item in value):
            raise ValueError("must be a flat list")
        words = (str(item).strip() for item in value if item is not None)
        return tuple(dict.fromkeys(filter(None, words)))
    return (str(value),) if isinstance(value, int) else value


def _variables(value: object) -> object:
    value = structured(value)
    if not isinstance(value, dict):
        raise ValueError("must map names to values: `pulumi config set --path env.NAME value`")
    variables = {}
    for position, (name, item) in enumerate(value.items(), 1):
        if not _VARIABLE.fullmatch(str(name)):
            # A mistaken `NAME=secret` can end up as the name, so only its start is shown.
            start = re.split(r"[=:\s]", str(name))[0]
            raise ValueError(f"name {position} (`{start}`) may hold only letters, digits and `_`")
        if isinstance(item, SecretStr):
            item = item.get_secret_value()
        if isinstance(item, dict | list) or "\0" in str(item):
            raise ValueError(f"`{name}` must be plain text")
        text = str(item).lower() if isinstance(item, bool) else "" if item is None else str(item)
        variables[name] = text
    return variables


def _aliases(value: object) -> object:
    value = structured(value)
    if not isinstance(value, dict) or any(isinstance(one, dict | list) for one in value.values()):
        raise ValueError(
            "must map names to models. Write a name in quotes, since it may hold a dot: "
            """`pulumi config set --path 'modelAliases["gpt-4.1"]' MODEL`"""
        )
    if len(value) > _MOST_ALIASES:
        raise ValueError(f"may hold at most {_MOST_ALIASES} names")
    aliases = {}
    for name, model in value.items():
        alias, meant = str(name).strip(), "" if model is None else str(model).strip()
        if not (0 < len(alias) <= _LONGEST_ALIAS and alias.isprintable()):
            raise ValueError(f"a name must have 1 to {_LONGEST_ALIAS} printable characters")
        if not meant:
            raise ValueError(f"`{alias}` names no model")
        aliases[alias] = unicodedata.normalize("NFC", meant)  # As the models' own names are.
    return aliases


Aliases = Annotated[dict[str, str], BeforeValidator(_aliases)]
Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
Usd = Annotated[float, BeforeValidator(parse_usd)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Variables = Annotated[dict[str, SecretStr], BeforeValidator(_variables)]
