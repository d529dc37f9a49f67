"""A model's folder before it is written."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tritonup.errors import TritonupError


class AddError(TritonupError):
    """A source cannot be served, or a project cannot take it."""


@dataclass(frozen=True)
class Draft:
    name: str
    summary: str
    """Words such as "an embedding model"."""
    files: Mapping[str, bytes | Path]
    """By their paths in the model's folder: the content, or a file to copy."""
    notes: tuple[str, ...] = ()
    """Sentences for the user."""
    task: str = ""
    """Such as `chat`, where the source shows one."""


def json_file(content: Mapping[str, object]) -> bytes:
    return f"{json.dumps(content, indent=2, ensure_ascii=False)}\n".encode()


def lines_file(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
