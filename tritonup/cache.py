"""Folders in the cache that are built once, whole, even with several processes at work."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tritonup.errors import DeployError
from tritonup.lazy import LazyModule
from tritonup.paths import cache_dir

if TYPE_CHECKING:
    import filelock
else:
    filelock = LazyModule("filelock")

_LOCK_SECONDS = 3600
_COMPLETE = ".complete"


def cached_folder(name: str, build: Callable[[Path], None]) -> Path:
    """Return the cache's folder `name`, after `build(folder)` if it was never completed."""
    folder = cache_dir() / name
    # Built in place and marked afterwards, since environments cannot be renamed.
    complete = folder / _COMPLETE
    if complete.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(f"{folder}.lock", timeout=_LOCK_SECONDS):
            if not complete.exists():
                shutil.rmtree(folder, ignore_errors=True)
                try:
                    build(folder)
                except BaseException:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
                complete.touch()
    except filelock.Timeout:
        raise DeployError(
            f"Another process has been building {folder} for an hour. End it and try again."
        ) from None
    return folder


def completed_beside(folder: Path) -> list[Path]:
    """The finished folders of the same kind as `folder`."""
    return sorted(mark.parent for mark in folder.parent.glob(f"*/{_COMPLETE}"))
