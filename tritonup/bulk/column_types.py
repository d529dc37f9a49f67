"""The type of a Parquet column, from what was declared and from the values that it gets."""

import json
from collections.abc import Mapping
from typing import Any

# A JSON schema's name for a type, `(kind,)` for a list of that kind, or `None` while unknown.
Kind = str | tuple["Kind"] | None
_AS_JSON = "json"
_SCALARS = {bool: "boolean", int: "integer", float: "number", str: "string"}
_ARROW = {"boolean": "bool", "integer": "int64", "number": "float64"}
_DEEPEST = 8


def declared(schema: Any) -> Kind:
    """So that a field has one type in every file, even in one where it is always null."""
    if not isinstance(schema, Mapping):
        return None
    kind: Kind = None
    for choice in schema.get("anyOf", ()):
        kind = joined(kind, declared(choice))
    names = schema.get("type", [])
    for name in [names] if isinstance(names, str) else names:
        own = {"null": None, "object": _AS_JSON, "array": (declared(schema.get("items")),)}
        kind = joined(kind, own.get(name, name))
    return kind


def observed(value: Any, depth: int = 0) -> Kind:
    if value is None:
        return None
    if isinstance(value, list) and depth < _DEEPEST:
        kind: Kind = None
        for item in value:
            kind = joined(kind, observed(item, depth + 1))
        return _AS_JSON if kind == _AS_JSON else (kind,)
    if type(value) is int and not -(2**63) <= value < 2**63:
        return _AS_JSON
    return _SCALARS.get(type(value), _AS_JSON)


def joined(one: Kind, other: Kind) -> Kind:
    """A column of mixed values is text."""
    if one is None or other is None or one == other:
        return one or other
    if isinstance(one, tuple) and isinstance(other, tuple):
        return (joined(one[0], other[0]),)
    return "number" if {one, other} == {"integer", "number"} else _AS_JSON


def arrow_type(arrow: Any, kind: Kind) -> Any:
    if isinstance(kind, tuple):
        return arrow.list_(arrow_type(arrow, kind[0]))
    return arrow.type_for_alias(_ARROW.get(kind or "", "string"))


def converted(value: Any, kind: Kind) -> Any:
    if value is None or kind in ("boolean", "integer"):
        return value
    if isinstance(kind, tuple):
        return [converted(item, kind[0]) for item in value]
    if kind == "number":
        return float(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
