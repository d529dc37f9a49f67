"""List and hash the files of a model, leaving out what editors and tools drop there."""

import fnmatch
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tritonup.errors import RepositoryError

_LITTER = (
    *(".git", ".gitkeep", ".keep", ".gitignore", ".gitattributes", ".cache", ".idea", ".vscode"),
    *(".ipynb_checkpoints", "__pycache__", "__MACOSX", ".DS_Store", "._*", "Thumbs.db"),
    *("desktop.ini", "*.swp", "*~"),
)


@dataclass(frozen=True)
class ModelFile:
    """A regular file, at `path` below its model's folder."""

    path: str
    sha256: str
    size: int
    executable: bool
    source: Path | bytes
    """Where the content lies, or the content itself when the release mends it."""

    @classmethod
    def on_disk(cls, path: str, source: Path) -> "ModelFile":
        try:
            with source.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
                status = os.fstat(stream.fileno())
        except OSError as error:
            raise RepositoryError(f"Cannot read {source}: {error.strerror}.") from None
        return cls(path, digest, status.st_size, bool(status.st_mode & 0o100), source)

    @classmethod
    def of_bytes(cls, path: str, content: bytes) -> "ModelFile":
        return cls(path, hashlib.sha256(content).hexdigest(), len(content), False, content)


def is_litter(name: str) -> bool:
    """Whether a file or folder of this name is no part of a model."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in _LITTER)


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below `folder`, in a fixed order and through links."""
    real = folder.resolve()
    if real in above:
        raise RepositoryError(f"{folder} links back to a folder above it. Remove the link.")
    for entry in sorted(folder.iterdir()):
        if is_litter(entry.name):
            continue
        if entry.is_dir():
            yield from walk(entry, (*above, real))
        elif entry.is_file():
            yield entry
        elif entry.is_symlink():
            raise RepositoryError(f"{entry} links to {entry.readlink()}, which leads to no file.")
        else:
            raise RepositoryError(f"{entry} is neither a file nor a folder. Remove it.")
