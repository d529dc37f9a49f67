"""Numbers as people and spreadsheets write them. What could mean two things is refused."""

import math
import re
import unicodedata

from tritonup.errors import InferenceError

_BOOLEANS = {"true": True, "false": False}
_COMMA = re.compile(r"[-+]?[0-9. ']*[0-9],[0-9][0-9,.]*([eE][-+]?[0-9]+)?")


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


def _plain(text: str) -> str:
    if text.isascii():
        return text.strip()
    # Full-width forms and no-break spaces only: NFKC on all of it would read 10² as 102.
    narrow = (
        unicodedata.normalize("NFKC", c) if c.isspace() or "\uff00" < c < "\uff5f" else c
        for c in text
    )
    return "".join(narrow).replace("\u2212", "-").replace("\u2019", "'").strip()
