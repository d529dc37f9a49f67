"""List the files of a model, leaving out what editors and tools drop there."""

import errno
import fnmatch
import hashlib
import os
import re
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tritonup.repository.findings import FaultyFile, Finding, error, unreadable

MOST_FILES = 100_000
MOST_DEPTH = 32
_KEEPERS = (".gitkeep", ".keep", ".gitignore")  # They make git keep a folder that is meant.
_LITTER = (
    *_KEEPERS,
    *(".git", ".gitattributes", ".hg", ".svn", ".cache", ".idea", ".vscode", ".venv"),
    *(".ipynb_checkpoints", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
    *("__MACOSX", ".DS_Store", "._*", "Icon\r", "Thumbs.db", "desktop.ini", "*:Zone.Identifier"),
    *("*.swp", "*.swo", "*~", ".#*"),
)
_IS_LITTER = re.compile("|".join(map(fnmatch.translate, _LITTER)))


@dataclass(frozen=True)
class ModelFile:
    """A regular file, at `path` below its model's folder."""

    path: str
    sha256: str
    size: int
    executable: bool
    source: Path | bytes
    """Where the content lies, or the content itself when the release changes it."""

    @classmethod
    def of_bytes(cls, path: str, content: bytes, *, executable: bool = False) -> "ModelFile":
        return cls(path, hashlib.sha256(content).hexdigest(), len(content), executable, content)


@dataclass
class Listing:
    """What a model's folder holds, by paths below it, in a fixed order and through links."""

    files: dict[str, os.stat_result] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    littered: set[str] = field(default_factory=set)
    """The first parts of the paths of its litter."""
    broken: set[str] = field(default_factory=set)
    """The paths that the findings are about."""
    findings: list[Finding] = field(default_factory=list)
    skip: Callable[[str], bool] | None = None
    """Which paths are left out, besides litter."""

    def names_in(self, folder: str) -> list[str]:
        """The files in `folder`, and the folders in it that hold any."""
        start = f"{folder}/"
        below = (path[len(start) :] for path in self.files if path.startswith(start))
        return list(dict.fromkeys(path.partition("/")[0] for path in below))


def is_litter(name: str) -> bool:
    """Whether a file or folder of this name is no part of a model."""
    return _IS_LITTER.match(name) is not None


def list_files(folder: Path, *, skip: Callable[[str], bool] | None = None) -> Listing:
    """Walk `folder`. What a release cannot carry becomes a finding."""
    listing = Listing(skip=skip)
    try:
        _walk(folder, "", (folder.resolve(),), listing)
    except FaultyFile as fault:
        listing.findings.append(fault.finding)
    return listing


def broken_link(path: Path, reason: OSError) -> Finding:
    """Why `path` could not be followed."""
    if not os.path.islink(path):  # noqa: PTH114 (Path.is_symlink raises without permission)
        return unreadable(path, reason).finding
    end = "goes round in a loop" if reason.errno == errno.ELOOP else "leads to no file"
    cause = f"It links to {path.readlink()}, which {end}."
    return error(path, cause, "Restore what it points to, or remove the link.")


def _walk(top: Path, prefix: str, above: tuple[Path, ...], listing: Listing) -> None:
    """`above` has the real paths of this folder and of those through which it was reached."""
    if len(above) > MOST_DEPTH:
        cause = f"Folders nest deeper than the limit of {MOST_DEPTH}."
        raise FaultyFile(top / prefix, cause, "Flatten them.")
    try:
        entries = sorted(os.scandir(top / prefix), key=lambda entry: entry.name)
    except OSError as reason:
        listing.findings.append(unreadable(top / prefix, reason).finding)
        return
    for entry in entries:
        if is_litter(entry.name):
            if entry.name not in _KEEPERS:
                listing.littered.add((prefix + entry.name).partition("/")[0])
        elif listing.skip and listing.skip(prefix + entry.name):
            continue
        elif len(listing.files) + len(listing.folders) >= MOST_FILES:
            cause = f"It holds more than the limit of {MOST_FILES:,} files and folders."
            raise FaultyFile(top, cause, "Move out what the model does not need.")
        elif finding := _visit(top, prefix + entry.name, entry, above, listing):
            listing.findings.append(finding)
            listing.broken.add(prefix + entry.name)


def _visit(
    top: Path, path: str, entry: os.DirEntry[str], above: tuple[Path, ...], listing: Listing
) -> Finding | None:
    try:
        status = entry.stat()
    except OSError as reason:
        return broken_link(top / path, reason)
    if stat.S_ISREG(status.st_mode):
        if not os.access(entry.path, os.R_OK):
            return error(top / path, "Cannot read it: Permission denied.", "Make it readable.")
        listing.files[path] = status
    elif stat.S_ISDIR(status.st_mode):
        real = (top / path).resolve() if entry.is_symlink() else above[-1] / entry.name
        if entry.is_symlink() and any(folder.is_relative_to(real) for folder in above):
            return error(top / path, "It links back to a folder above it.", "Remove the link.")
        listing.folders.append(path)
        _walk(top, f"{path}/", (*above, real), listing)
    else:
        return error(top / path, "It is neither a file nor a folder.", "Remove it.")
    return None
