"""Remember what `add` wrote, so that `remove` can tell it from the user's own work.

The record is outside the model, where it would change the release. Without it, `remove` asks.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from tritonup.add.draft import Draft
from tritonup.add.stacks import own_folder
from tritonup.repository.model import read_engine

_MOST_BYTES = 16 << 20
_WORTHLESS = ("__pycache__", ".DS_Store")


def remember(project: Path, draft: Draft) -> None:
    """A copied file is left out, since its original may be gone by then."""
    made = {path: _digest(c) for path, c in draft.files.items() if isinstance(c, bytes)}
    with suppress(OSError):
        path = _record(project, draft.name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(made))


def forget(project: Path, name: str) -> None:
    with suppress(OSError):
        _record(project, name).unlink()


def irreplaceable(project: Path, folder: Path) -> list[str]:
    """The files in a model's folder that `add` could not write again."""
    if folder.is_symlink():
        return []  # Only the link goes.
    made = read_engine(_record(project, folder.name))
    found = {path.relative_to(folder): path for path in folder.rglob("*") if not path.is_dir()}
    return sorted(
        name.as_posix()
        for name, path in found.items()
        if not set(name.parts) & set(_WORTHLESS) and not _has(path, made.get(name.as_posix()))
    )


def _has(path: Path, digest: object) -> bool:
    small = bool(digest) and path.is_file() and path.stat().st_size <= _MOST_BYTES
    return small and _digest(path.read_bytes()) == digest


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _record(project: Path, name: str) -> Path:
    return own_folder(project) / "added" / f"{name}.json"
