"""Take packages that are already installed in one folder of the cache into another, by hard links.

pip still decides what a folder holds, so the result is that of a fresh install. A folder that gives
a package is only read, since a server may be running from it.
"""

import base64
import csv
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tritonup.cache import completed_beside

_INVENTORY = "installed.json"

Resolved = Mapping[str, Mapping[str, Any]]
"""The entries of pip's installation report, by package."""
Files = Mapping[str, str]
"""By its path in the folder, each file's hash as a `RECORD` gives it. Some have none."""


def read_report(report: str | bytes) -> Resolved:
    """What `pip install --report` wrote."""
    items = json.loads(report)["install"]
    return {canonicalize_name(item["metadata"]["name"]): item for item in items}


def identity(item: Mapping[str, Any]) -> str:
    """Tells one build of a package from all others. Two indexes may have two under one version."""
    source = item["download_info"]
    content = source.get("archive_info", {}).get("hashes", {}).get("sha256")
    origin = content if content and not item.get("is_direct") else source
    about = [item["metadata"]["name"], item["metadata"]["version"], origin]
    return hashlib.sha256(json.dumps(about, sort_keys=True).encode()).hexdigest()


def recorded_files(packages: Path) -> dict[str, Files]:
    """The files of each package in a `site-packages` folder, by their paths from there."""
    found: dict[str, Files] = {}
    for record in packages.glob("*.dist-info/RECORD"):
        rows = csv.reader(record.read_text("utf-8").splitlines())
        name = canonicalize_name(record.parent.stem.rpartition("-")[0])
        found[name] = {row[0]: row[1] for row in rows if row}
    return found


class Inventory:
    """The packages of `folder`, which is being built. `python` tells which Python they are for."""

    def __init__(self, folder: Path, python: str) -> None:
        self._folder, self._python = folder, python
        self._own: dict[str, Files] = {}
        self._others = [one for one in completed_beside(folder) if (one / _INVENTORY).exists()]

    @property
    def has_neighbours(self) -> bool:
        """Whether there is any folder to take packages from."""
        return bool(self._others)

    def find(self, resolved: Resolved) -> dict[str, tuple[Path, Files]]:
        """For each package that another folder holds unchanged, that folder and the files."""
        missing = {self._key(item): name for name, item in resolved.items()}
        found = {}
        for other in self._others:
            with suppress(OSError, ValueError):  # Anyone may delete a folder of the cache.
                for key, files in json.loads((other / _INVENTORY).read_bytes()).items():
                    if key in missing and all(_intact(other, *file) for file in files.items()):
                        found[missing.pop(key)] = other, files
            if not missing:
                break
        return found

    def take(self, item: Mapping[str, Any], other: Path, files: Files) -> None:
        """Put a package that `find` found into the folder."""
        for path in files:
            source, target = other / path, self._folder / path
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # Two packages may bring the same file.
            if _is_script(source, path):
                old, new = os.fsencode(other), os.fsencode(self._folder)
                target.write_bytes(source.read_bytes().replace(old, new))
                shutil.copymode(source, target)
                continue
            try:
                target.hardlink_to(source)
            except OSError:
                shutil.copy2(source, target)  # Some file systems have no hard links.
        self._own[self._key(item)] = files

    def take_bytecode(self, other: Path, files: Files) -> None:
        """Also take what Python has compiled since, which makes the first start quicker."""
        for compiled in _bytecode(other, files):
            target = self._folder / compiled.relative_to(other)
            with suppress(OSError):
                target.parent.mkdir(exist_ok=True)
                target.hardlink_to(compiled)

    def add(self, item: Mapping[str, Any], files: Files) -> None:
        """Note a package that pip has installed in the folder."""
        self._own[self._key(item)] = {
            path: "" if _is_script(self._folder / path, path) else digest
            for path, digest in files.items()
            if (self._folder / path).is_file()
        }

    def save(self) -> None:
        """Offer the folder's packages to those that are built later."""
        (self._folder / _INVENTORY).write_text(json.dumps(self._own), encoding="utf-8")

    def _key(self, item: Mapping[str, Any]) -> str:
        return f"{identity(item)} for {self._python}"


def _intact(folder: Path, path: str, recorded: str) -> bool:
    """False for a file that somebody edited, or that another package wrote over."""
    algorithm, _, expected = recorded.partition("=")
    try:
        with (folder / path).open("rb") as file:
            digest = hashlib.file_digest(file, algorithm).digest() if recorded else b""
    except (OSError, ValueError):
        return False
    return base64.urlsafe_b64encode(digest).decode().rstrip("=") == expected


def _is_script(file: Path, path: str) -> bool:
    """pip writes the path of the environment's Python into these."""
    if not path.startswith("bin/") or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(2) == b"#!"


def _bytecode(folder: Path, files: Files) -> Iterator[Path]:
    for parent in {path.rpartition("/")[0] for path in files if path.endswith(".py")}:
        for compiled in (folder / parent / "__pycache__").glob("*.pyc"):
            if f"{parent}/{compiled.name.partition('.')[0]}.py" in files:
                yield compiled
