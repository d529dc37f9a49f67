"""A project's stacks, as far as adding and removing a model concerns them."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tritonup.add.draft import AddError
from tritonup.errors import suggest
from tritonup.repository.selection import at_home
from tritonup.settings import Settings
from tritonup.settings.models_list import ModelsList
from tritonup.settings.stack_file import ProjectFiles

USUAL_REPOSITORY: Path = Settings.model_fields["model_repository"].default
_LOCK_SECONDS = 600


@dataclass(frozen=True)
class StackModels:
    name: str
    repository: Path
    listing: ModelsList


def read_stacks(project: ProjectFiles, chosen: str | None = None) -> list[StackModels]:
    """Those that serve a repository, of which `chosen` must be one. They need not be complete."""
    stacks = []
    for name in project.stack_names():
        listing = ModelsList.read(project.stack_file(name), project.name)
        folder = listing.settings.get("modelRepository") or USUAL_REPOSITORY
        if not isinstance(folder, str | Path):
            raise AddError(f"`modelRepository` in {listing.path} must be a plain path.")
        if not listing.settings.get("app"):
            repository = Path(os.path.realpath(project.root / at_home(Path(folder))))
            stacks.append(StackModels(name, repository, listing))
        elif name == chosen:
            raise AddError(f"The stack {name} serves a script, its `app`. Name another stack.")
    names = [stack.name for stack in stacks]
    if chosen is not None and chosen not in names:
        hint = suggest(chosen, names) or f" The stacks are {', '.join(names) or 'missing'}."
        raise AddError(f"There is no {project.stack_file(chosen)}.{hint}")
    return stacks


def own_folder(project: Path) -> Path:
    """Where tritonup keeps what git ignores."""
    folder = project / ".tritonup"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


@contextmanager
def changing(project: ProjectFiles) -> Iterator[None]:
    """Two commands at once would each write a list without the other's model."""
    try:
        with FileLock(own_folder(project.root) / "add.lock", timeout=_LOCK_SECONDS):
            yield
    except Timeout:
        raise AddError("Another `tritonup add` or `remove` is at work here. Let it end.") from None
    except OSError as error:
        place = error.filename or project.root
        raise AddError(f"Cannot write {place}: {error.strerror}. Nothing was changed.") from None


@contextmanager
def rewriting(edits: Mapping[str, bytes], stacks: list[StackModels]) -> Iterator[None]:
    """Give these stacks their new files, and their old ones again if anything fails."""
    written = []
    try:
        for stack in stacks:
            if stack.name in edits:
                _replace(stack.listing.path, edits[stack.name])
                written.append(stack.listing)
        yield
    except BaseException:
        for listing in written:
            with suppress(OSError):
                _replace(listing.path, listing.content)
        raise


def _replace(path: Path, content: bytes) -> None:
    target = path.resolve()
    pending = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        pending.touch(mode=0o600)
        pending.write_bytes(content)
        shutil.copymode(target, pending)
        pending.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            pending.unlink()


def in_words(stacks: list[str]) -> str:
    """Such as "the stacks a, b and c"."""
    *first, last = stacks
    return f"the stacks {', '.join(first)} and {last}" if first else f"the stack {last}"
