"""Judge a JSON schema before an engine compiles it, and join several into one."""

import json
from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

from tritonup.openai.errors import invalid

MOST_BYTES = 128 * 1024
MOST_DEPTH = 20
MOST_TARGETS = 200  # Of `$ref`s. An engine follows a chain of them on its stack.
MOST_REPEATS = 10_000  # An engine writes out each repetition.

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_DEFINITIONS = ("$defs", "definitions")
# The keywords that hold schemas: by name, in a list, or alone.
_NAMED = ("properties", "patternProperties", "dependentSchemas", *_DEFINITIONS)
_LISTED = ("anyOf", "oneOf", "allOf", "prefixItems")
_ALONE = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_COMBINING = {"allOf", "not", "if", "dependentSchemas", "dependentRequired"}
_ALTERNATIVES = {"anyOf", "oneOf", "$ref"}
_OPEN_ENDED = {"additionalProperties", "patternProperties", "minProperties"}
_COUNTS = tuple(end + what for end in ("min", "max") for what in ("Items", "Length", "Properties"))


def check(schema: dict[str, Any], param: str) -> None:
    try:
        if (size := _size(schema)) > MOST_BYTES:
            raise ValueError(f"It has {size:,} bytes, and may have {MOST_BYTES:,}. Shorten it")
        _check(schema, schema, 1, targets := dict[int, Any]())
        if len(targets) > MOST_TARGETS:
            raise ValueError(f"It refers to over {MOST_TARGETS} definitions. Use fewer")
        _refuse_circles(schema, targets)
    except ValueError as error:
        raise invalid(param, f"`{param}` is not a usable JSON schema. {error}.") from None


def _check(schema: Any, root: dict[str, Any], depth: int, targets: dict[int, Any]) -> None:
    if isinstance(schema, bool):
        return
    if not isinstance(schema, dict):
        raise ValueError(f"{json.dumps(schema)[:40]} stands where a schema belongs")
    if depth > MOST_DEPTH:
        raise ValueError(f"It is nested more than {MOST_DEPTH} levels deep. Flatten it")
    types = schema.get("type", [])
    for kind in types if isinstance(types, list) else [types]:
        if kind not in _TYPES:
            raise ValueError(f"There is no type {json.dumps(kind)[:40]}. Use {', '.join(_TYPES)}")
    for key in _COUNTS:
        if type(count := schema.get(key, 0)) is not int or not 0 <= count <= MOST_REPEATS:
            raise ValueError(f"`{key}` must be a whole number from 0 to {MOST_REPEATS:,}")
    for key in ("enum", *_LISTED):
        if key in schema and not (isinstance(schema[key], list) and schema[key]):
            raise ValueError(f"`{key}` must be a list that is not empty")
    required = schema.get("required", [])
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        raise ValueError("`required` must be a list of names")
    for key in _NAMED:
        if not isinstance(schema.get(key, {}), dict):
            raise ValueError(f"`{key}` must be an object")
    if "$ref" in schema:
        target = _target(root, schema["$ref"])
        targets[id(target)] = target
    if isinstance(schema.get("items"), list):  # It can end vLLM's engine.
        raise ValueError("`items` is a list. Write it as `prefixItems`")
    for part in _parts(schema):
        _check(part, root, depth + 1, targets)


def _refuse_circles(root: dict[str, Any], targets: dict[int, Any]) -> None:
    """A schema may contain itself, as a tree does. One that is itself has no first character."""

    def stands_for(schema: Any) -> Iterator[int]:
        if isinstance(schema, dict):
            if "$ref" in schema:
                yield id(_target(root, schema["$ref"]))
            for key in ("anyOf", "oneOf", "allOf"):
                for part in schema.get(key, ()):
                    yield from stands_for(part)

    try:
        TopologicalSorter({key: set(stands_for(one)) for key, one in targets.items()}).prepare()
    except CycleError:
        raise ValueError("Its `$ref`s lead in a circle. Give one of them a type instead") from None


def _parts(schema: dict[str, Any]) -> Iterator[Any]:
    for key, value in schema.items():
        if key in _NAMED:
            yield from value.values()
        elif key in _LISTED or key in _ALONE:
            yield from value if key in _LISTED else [value]


def _target(root: dict[str, Any], reference: Any) -> Any:
    """Only within the schema, and only through its keywords, so that `_check` has seen it."""
    found: Any = root
    try:
        start, *steps = unquote(reference).split("/")
        is_schema = True
        for step in steps:
            if is_schema and step not in (*_NAMED, *_LISTED, *_ALONE):
                raise KeyError(step)
            name = step.replace("~1", "/").replace("~0", "~")
            found = found[int(name) if isinstance(found, list) else name]
            is_schema = not (is_schema and (step in _NAMED or isinstance(found, list)))
        if start == "#" and is_schema:
            return found
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise ValueError(f"`$ref` must point to a part of this schema, and {reference!r:.80} does not")


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """A checked schema whose objects have only the properties that they list, unless they say so.

    One of vLLM's engines assumes that. Under the others, a model goes on inventing keys.
    """
    result: dict[str, Any] = json.loads(json.dumps(schema))
    objects, waiting = [], [result]
    while waiting:
        if isinstance(one := waiting.pop(), dict):
            waiting += _parts(one)
            if one.keys() & _COMBINING or ("properties" in one and one.keys() & _ALTERNATIVES):
                return schema  # An object may be described in several places.
            if "properties" in one and not one.keys() & _OPEN_ENDED:
                objects.append(one)
    for one in objects:
        if one["properties"].keys() >= set(one.get("required", ())):
            one["additionalProperties"] = False
    return result


class Joined:
    """Checked schemas that become parts of a larger one, where their `$ref`s would go astray."""

    def __init__(self, param: str) -> None:
        self._param, self._added = param, 0
        self._definitions: dict[str, Any] = {}

    def add(self, root: dict[str, Any]) -> Any:
        self._added += _size(root)
        self._require_small(self._added)
        names: dict[int, str] = {}
        waiting: list[tuple[str, Any]] = []

        def moved(reference: str) -> str:
            if id(target := _target(root, reference)) not in names:
                names[id(target)] = name = f"part{len(self._definitions)}"
                self._definitions[name] = None
                waiting.append((name, target))
            return f"#/$defs/{names[id(target)]}"

        result = _copy(root, moved)
        while waiting:
            name, target = waiting.pop()
            self._definitions[name] = _copy(target, moved)
        return result

    def finish(self, schema: dict[str, Any]) -> dict[str, Any]:
        whole = schema | ({"$defs": self._definitions} if self._definitions else {})
        self._require_small(_size(whole))
        return whole

    def _require_small(self, size: int) -> None:
        if size > MOST_BYTES:
            raise invalid(
                self._param,
                f"The schemas have over {MOST_BYTES:,} bytes together. Send fewer `{self._param}`.",
            )


def _size(schema: dict[str, Any]) -> int:
    return len(json.dumps(schema, separators=(",", ":"), allow_nan=False))


def _copy(schema: Any, moved: Callable[[str], str]) -> Any:
    if isinstance(schema, list):
        return [_copy(part, moved) for part in schema]
    if not isinstance(schema, dict):
        return schema
    copy: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "$ref":
            copy[key] = moved(value)
        elif key in (*_DEFINITIONS, "$id", "$schema"):
            continue
        elif key in _NAMED:
            copy[key] = {name: _copy(part, moved) for name, part in value.items()}
        else:
            copy[key] = _copy(value, moved) if key in _LISTED or key in _ALONE else value
    return copy
