"""Read small text files as any editor saves them."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tritonup.repository.findings import FaultyFile, unreadable
from tritonup.text import STRAY_BYTE, decode

MOST_BYTES = 1 << 20
_IMAGES_PYTHON = (3, 12)
_NEWER_SYNTAX = re.compile(r"""\b[rR]?[fF][rR]?["']|^\s*type\s|\b(def|class)\s+\w+\[""")


def read_text(path: Path) -> str:
    """The text, with plain line ends and no byte-order mark.

    Bytes that are not UTF-8 stay as surrogates, since they do no harm in a comment.
    """
    try:
        with path.open("rb") as stream:
            raw = stream.read(MOST_BYTES + 1)
    except OSError as reason:
        raise unreadable(path, reason) from None
    if len(raw) > MOST_BYTES:
        raise FaultyFile(path, "It is larger than the limit of 1 MiB.", "Move the data out of it.")
    try:
        text = decode(raw)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise FaultyFile(path, "It is not UTF-8 text.", "Save it as UTF-8.", 1)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def to_bytes(text: str) -> bytes:
    """What a release carries for the result of `read_text`."""
    return text.encode("utf-8", "surrogateescape")


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    """The content of a small JSON file."""
    text = read_text(path)
    if stray := STRAY_BYTE.search(text):
        line = line_at(text, stray.start())
        raise FaultyFile(path, "It is not UTF-8 text.", "Save it as UTF-8.", line)
    try:
        return json.loads(text, object_hook=object_hook)
    except json.JSONDecodeError as reason:
        fix = "JSON has straight double quotes, no comments, and no comma after the last item."
        raise FaultyFile(path, f"It is not valid JSON: {reason.msg}.", fix, reason.lineno) from None
    except RecursionError:
        raise FaultyFile(
            path, "It is not valid JSON: it nests too deeply.", "Flatten it."
        ) from None
    except (ValueError, TypeError) as reason:
        raise FaultyFile(path, f"It is not valid JSON: {reason}.", "Correct that value.") from None


def may_be_newer_python(line: str) -> bool:
    """Whether an image's Python may read a line of code although this one cannot."""
    return sys.version_info < _IMAGES_PYTHON and _NEWER_SYNTAX.search(line) is not None


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def line_of_key(text: str, key: str) -> int:
    """The line of a key in JSON text, or else the first."""
    found = re.search(re.escape(json.dumps(key, ensure_ascii=False)) + r"\s*:", text)
    return line_at(text, found.start()) if found else 1
