"""Put a model's folder into a repository, or take it out, in one step."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tritonup.add.draft import AddError, Draft
from tritonup.check import check_repository

# Triton and tritonup both pass over a folder whose name starts with a dot.
_NEW, _OLD = ".tritonup-new-", ".tritonup-old-"


@contextmanager
def staged(repository: Path, draft: Draft) -> Iterator[Path]:
    """The model's folder, whole and checked, on the repository's file system."""
    repository.mkdir(parents=True, exist_ok=True)
    for left_by_a_kill in repository.glob(f"{_NEW}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_NEW, dir=repository) as scratch:
        folder = Path(scratch, draft.name)
        for name, content in draft.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                (folder / name).write_bytes(content)
            else:
                shutil.copyfile(content, folder / name)
        if errors := check_repository(Path(scratch)).of("error"):
            listed = "".join(f"\n  - {error}".replace(f"{scratch}/", "") for error in errors)
            raise AddError(
                f"The model would not pass `tritonup check`, so it was not added:{listed}"
            )
        yield folder


def put(folder: Path, place: Path) -> None:
    """Move a staged folder to its place. What was there goes only once that has worked."""
    if not os.path.lexists(place):
        folder.rename(place)
        return
    with _set_aside(place):
        folder.rename(place)


def delete(place: Path) -> None:
    with _set_aside(place):
        pass


@contextmanager
def _set_aside(place: Path) -> Iterator[None]:
    aside = Path(tempfile.mkdtemp(prefix=_OLD, dir=place.parent))
    try:
        place.rename(aside / place.name)
        yield
    except BaseException:
        if os.path.lexists(aside / place.name):
            (aside / place.name).rename(place)
        aside.rmdir()
        raise
    shutil.rmtree(aside, ignore_errors=True)
