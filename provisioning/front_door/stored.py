"""The door's JSON files."""

import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from provisioning.credentials import Certified

_T = TypeVar("_T")
_adapter: Any = cache(TypeAdapter)


@dataclass(frozen=True)
class DoorKeys:
    """What the door shows to its GPU. The stack's own CA and API keys are no part of it."""

    address: str
    """The door's own, on the private network."""
    login_key: str = field(repr=False)
    api_key: str = field(repr=False)
    authority: Certified


def dumps(value: object) -> bytes:
    return bytes(_adapter(type(value)).dump_json(value))


def loads(kind: type[_T], text: str | bytes) -> _T:
    value: _T = _adapter(kind).validate_json(text)
    return value


def load(kind: type[_T], path: str | Path) -> _T:
    return loads(kind, Path(path).read_bytes())


def replace_file(path: str | Path, content: bytes, *, mode: int = 0o600) -> None:
    """At once, and durably."""
    draft = Path(f"{path}.new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
