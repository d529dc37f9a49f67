"""A scalar's text as the value of a field."""

import re
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from tritonup.errors import suggest
from tritonup.repository.findings import quoted
from tritonup.repository.pbtxt.syntax import TEMPLATE, Scalar, unfilled
from tritonup.repository.text import to_bytes

_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}
_INTEGER = re.compile(r"(-?)(?:0[xX]([0-9a-fA-F]+)|0([0-7]*)|([1-9][0-9]{0,30}))")
_FLOAT = re.compile(
    r"(-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?)f?|(-?(?:inf|infinity|nan))"
)
_TRUTH = {"true": True, "True": True, "t": True, "false": False, "False": False, "f": False}
_ESCAPE = re.compile(rb"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U00[01][0-9a-fA-F]{5}|.)")
_ESCAPED = dict(zip(b"abfnrtv\\?'\"", b"\a\b\f\n\r\t\v\\?'\"", strict=True))
# What NumPy, PyTorch and Triton's own protocol call the types.
_TYPE_ALIASES = {
    **dict.fromkeys(("FLOAT", "FLOAT32"), "TYPE_FP32"),
    **dict.fromkeys(("DOUBLE", "FLOAT64"), "TYPE_FP64"),
    **dict.fromkeys(("HALF", "FLOAT16"), "TYPE_FP16"),
    **dict.fromkeys(("BYTES", "STR", "TEXT"), "TYPE_STRING"),
    "BFLOAT16": "TYPE_BF16",
    "LONG": "TYPE_INT64",
    "INT": "TYPE_INT32",
}


class BadValue(Exception):
    """Its arguments are the cause and the fix."""


def convert(scalar: Scalar, field: Any) -> Any:
    """The value for `field`, a `FieldDescriptor`. Raises `BadValue`."""
    if scalar.kind == "template":
        raise BadValue(*unfilled(scalar.text))
    text, shown = scalar.text, f"`{scalar.text[:40]}`"
    if field.cpp_type == field.CPPTYPE_STRING:
        if scalar.kind != "string":
            raise BadValue(f"`{field.name}` takes a string, not {shown}.", "Put it in quotes.")
        return _string(scalar)
    if scalar.kind == "string":
        if template := TEMPLATE.search(text):
            raise BadValue(*unfilled(template[0]))
        raise BadValue(f"`{field.name}` takes no string, such as {shown}.", "Remove the quotes.")
    if field.cpp_type == field.CPPTYPE_ENUM:
        return _enum(text, field)
    if field.cpp_type == field.CPPTYPE_BOOL:
        if text in _TRUTH or (_integer(text) in (0, 1) and text[0] != "-"):
            return _TRUTH.get(text, _integer(text) == 1)
        raise BadValue(f"`{field.name}` cannot be {shown}.", "Write `true` or `false`.")
    if field.cpp_type not in _RANGES:
        if number := _FLOAT.fullmatch(text.lower()):
            return float(number[1] or number[2])
        raise BadValue(f"`{field.name}` cannot be {shown}.", "Write a number, such as 0.5.")
    allowed, value = _RANGES[field.cpp_type], _integer(text)
    if value is None:
        variable = " A size that varies is -1." if field.name in ("dims", "shape") else ""
        raise BadValue(f"`{field.name}` cannot be {shown}.", f"Write a whole number.{variable}")
    if value not in allowed or (text[0] == "-" and allowed.start == 0):
        fix = f"Write a number from {allowed.start} to {allowed.stop - 1}."
        raise BadValue(f"{shown} is out of range for `{field.name}`.", fix)
    return value


def _integer(text: str) -> int | None:
    if not (match := _INTEGER.fullmatch(text)):
        return None
    sign, hexadecimal, octal, decimal = match.groups()
    base = 16 if hexadecimal else 10 if decimal else 8
    return int(sign + (hexadecimal or decimal or octal or "0"), base)


def _enum(text: str, field: Any) -> int:
    known = field.enum_type.values_by_name
    if text in known:
        return int(known[text].number)
    number = _integer(text)
    if number is not None and number in _RANGES[field.CPPTYPE_INT32]:
        return number
    bare = text.upper().removeprefix("TYPE_")
    meant = [name for name in known if name == _TYPE_ALIASES.get(bare) or name.endswith(f"_{bare}")]
    fix = suggest(meant[0] if meant else text, known).strip()
    raise BadValue(f"`{field.name}` cannot be `{text[:40]}`.", fix or f"Use {quoted(known, 20)}.")


def _string(scalar: Scalar) -> str:
    raw = b"".join(_ESCAPE.sub(_unescape, to_bytes(part[1:-1])) for part in scalar.parts)
    try:
        # By way of UTF-16, which joins the halves of a pair such as \ud83d\ude00.
        halves = raw.decode("utf-8", "surrogatepass")
        return halves.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise BadValue("A string is not UTF-8 text.", "Save the file as UTF-8.") from None


def _unescape(match: re.Match[bytes]) -> bytes:
    body = match[1]
    if body[:1] in b"01234567":
        return bytes([int(body, 8) & 0xFF])
    if len(body) > 1 and (code := int(body[1:], 16)) <= 0x10FFFF:
        return bytes([code]) if body[:1] == b"x" else chr(code).encode("utf-8", "surrogatepass")
    if len(body) == 1 and body[0] in _ESCAPED:
        return bytes([_ESCAPED[body[0]]])
    cause = f"`\\{body.decode(errors='replace')}` is not an escape sequence."
    raise BadValue(cause, "Write a backslash as `\\\\`, and paths with `/`.")
