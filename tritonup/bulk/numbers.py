"""Numbers as people and spreadsheets write them. What could mean two things is refused."""

import math
import re
import unicodedata
from collections.abc import Sequence

from tritonup.bulk.options import BulkError
from tritonup.errors import InferenceError

_BOOLEANS = {"true": True, "false": False}
_COMMA = re.compile(r"[-+]?[0-9. ']*[0-9],[0-9][0-9,.]*([eE][-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+")
_NUMERIC = re.compile(r"\s*[-+]?[0-9][-0-9.,:/ ]*")


def _form(thousands: str, mark: str) -> re.Pattern[str]:
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?P<gap>[{thousands}])[0-9]{{3}}(?:(?P=gap)[0-9]{{3}})*"
    return re.compile(rf"[-+]?(?:{whole})(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?")


# Without a stated mark, no grouping is read: "100 200" may be two numbers.
_FORMS = {None: _form(r"^\s\S", "."), "point": _form(", '", "."), "comma": _form(". '", ",")}


def parse_number(text: str, decimal: str | None) -> int | float:
    plain = _plain(text)
    if plain.lower() in _BOOLEANS:
        return _BOOLEANS[plain.lower()]
    if found := _FORMS[decimal].fullmatch(plain):
        digits = (plain.replace(found["gap"], "") if found["gap"] else plain).replace(",", ".")
        try:
            number = int(digits) if digits.lstrip("+-").isdigit() else float(digits)
            if math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
    example = "-1234,5" if decimal == "comma" else "-1234.5"
    hint = " If that comma is a decimal mark, add --decimal comma." if has_comma(text) else ""
    raise InferenceError(
        f"{text[:40]!r} is not a number such as {example}, or a list such as [1, 2]."
        f"{'' if decimal == 'comma' else hint}"
    )


def has_comma(text: str) -> bool:
    """Whether it is a number whose value depends on the writer's country."""
    return "," in text and _COMMA.fullmatch(_plain(text)) is not None


def looks_numeric(text: str) -> bool:
    """Whether it is a number or a date, as data is and a column's name seldom is."""
    return _NUMERIC.fullmatch(text) is not None


class DecimalMarks:
    """Refuses a file whose numbers depend on the writer's country, when no mark was stated.

    Failing such a row alone would not do: beside 1,5 another row's 1.234 may mean 1234.
    """

    def __init__(self, source: str, *, semicolons: bool = False) -> None:
        self._source = source
        self._grouped: tuple[int, str] | None = None
        self._point_is_decimal = self._whole = self._padded = False
        # Spreadsheets write semicolons in the countries where the comma is the decimal mark.
        self._comma_country = semicolons

    def see(self, line: int, numbers: Sequence[str], row: object = None) -> None:
        """`numbers` are the texts that will be read as numbers, and `row` is all of their row."""
        for text in map(_plain, numbers):
            if has_comma(text):
                raise self._unclear(line, text, " A list is written as [1, 2].")
            if self._point_is_decimal:
                continue
            if _GROUPED.fullmatch(text):
                self._grouped = self._grouped or (line, text)
                self._padded |= text.endswith("0")
                self._comma_country |= text.count(".") > 1
            elif "." in text:
                self._point_is_decimal = _FORMS[None].fullmatch(text) is not None
            else:
                self._whole |= text.lstrip("+-").isdigit()
        if numbers and isinstance(row, dict) and not self._point_is_decimal:
            self._comma_country |= any(
                isinstance(cell, str) and has_comma(cell) and not _FORMS["point"].fullmatch(cell)
                for cell in row.values()
            )

    def require_clear(self) -> None:
        # What writes one and a half as 1.500 writes 250 as 250.000.
        doubt = self._comma_country or (self._padded and self._whole)
        if self._grouped and doubt and not self._point_is_decimal:
            raise self._unclear(*self._grouped)

    def _unclear(self, line: int, text: str, more: str = "") -> BulkError:
        return BulkError(
            f"{self._source}:{line} has the number {text[:40]}. Say which is the decimal mark, "
            f"with --decimal comma or --decimal point.{more}"
        )


def _plain(text: str) -> str:
    if text.isascii():
        return text.strip()
    # Full-width forms and no-break spaces only: NFKC on all of it would read 10² as 102.
    narrow = (
        unicodedata.normalize("NFKC", c) if c.isspace() or "\uff00" < c < "\uff5f" else c
        for c in text
    )
    return "".join(narrow).replace("\u2212", "-").replace("\u2019", "'").strip()
