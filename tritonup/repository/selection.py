"""Find the chosen models of a repository, the members of their ensembles, and those they call."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tritonup.errors import suggest
from tritonup.repository.config import CONFIG, FILE_BACKENDS, composed
from tritonup.repository.files import broken_link, is_litter, list_files
from tritonup.repository.findings import FaultyFile, Finding, error, quoted, unreadable
from tritonup.repository.source import ModelFolder, read_source


@dataclass
class Selection:
    """The models that a release would have."""

    selected: tuple[str, ...] = ()
    sources: dict[str, ModelFolder] = field(default_factory=dict)
    """Each ensemble comes after its members, and each caller after what it calls if it can."""
    findings: list[Finding] = field(default_factory=list)
    """Those of the sources too."""


def select(root: Path, names: Sequence[str] = ()) -> Selection:
    """Read `names`, or all models, in the repository `root`."""
    root = at_home(root)
    try:
        folders = _folders(root)
    except FaultyFile as fault:
        return Selection(findings=[fault.finding])
    reader = _Reader(root, folders)
    wanted = sorted(set(map(composed, names)))
    selected = wanted or [name for name in sorted(folders) if not reader.is_leftover(name)]
    if not selected:
        fix = "Each model is a folder: `NAME/1/model.onnx`."
        return Selection(findings=[error(root, "It holds no model.", fix)])
    for name in reader.with_callees(selected):
        if name in folders:
            reader.add(name)
        else:
            cause = f"The `models` setting names `{name}`, which is not in this folder."
            reader.findings.append(error(root, cause, reader.nearest(name)))
    return Selection(tuple(selected), reader.ordered, reader.findings)


def left_out(root: Path, selection: Selection) -> list[str]:
    """The folders in the repository `root` that the selection does not serve."""
    folders = _folders(root := at_home(root))
    reader = _Reader(root, folders)
    others = folders.keys() - selection.sources.keys() - set(selection.selected)
    return [name for name in sorted(others) if not reader.is_leftover(name)]


def at_home(path: Path) -> Path:
    """With a leading `~` expanded. Unlike `Path.expanduser`, an unknown user is no exception."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


class _Reader:
    def __init__(self, root: Path, folders: dict[str, Path]) -> None:
        self._root = root
        self._folders = folders
        self._read: dict[str, ModelFolder | Finding] = {}
        self.ordered: dict[str, ModelFolder] = {}
        self.findings: list[Finding] = []

    def is_leftover(self, name: str) -> bool:
        """Git leaves a removed model's folder behind when `__pycache__` is in it."""
        source = self._source(name)
        if isinstance(source, Finding):
            return False
        listing = source.listing
        return bool(listing.littered) and not (listing.files or listing.findings)

    def nearest(self, name: str) -> str:
        """The fix for a model that is not there."""
        for folder in self._folders.values() if name not in (".", "..") else ():
            if os.path.lexists(f"{folder}/{name}/.") and not os.path.lexists(folder / CONFIG):
                return f"It is one level down, in {folder}. Use that folder as the repository."
        return suggest(name, self._folders).strip() or f"It has {quoted(sorted(self._folders))}."

    def with_callees(self, names: Sequence[str]) -> list[str]:
        """`names`, each after the models that its code or its members' code surely calls."""
        ordered: list[str] = []
        seen: set[str] = set()
        # Each with whether it is wanted for itself, and whether what it calls has been listed.
        pending = [(name, True, False) for name in reversed(names)]
        while pending:
            name, wanted, listed = pending.pop()
            if wanted and (listed or name not in self._folders):
                ordered.append(name)
            if name in seen or name not in self._folders:
                continue
            seen.add(name)
            pending.append((name, wanted, True))
            if isinstance(source := self._source(name), ModelFolder):
                pending += [(member, False, False) for member in source.members]
                there = (
                    n for n, call in source.callees.items() if call.sure and n in self._folders
                )
                pending += [(each, True, False) for each in there if not self.is_leftover(each)]
        return ordered

    def add(self, name: str) -> None:
        """Add a model after its members. Without recursion, so that nesting has no limit."""
        callers: dict[str, tuple[ModelFolder, Iterator[tuple[str, int]]]] = {}
        self._enter(name, callers)
        while callers:
            source, members = callers[next(reversed(callers))]
            member, line = next(members, ("", 0))
            if not member:
                self.ordered[callers.popitem()[0]] = source
                self.findings += source.findings
            elif member in callers:
                chain = list(callers)
                cause = f"Ensembles call each other: {' → '.join(chain[chain.index(member) :])}"
                fix = "Remove one of these steps."
                self.findings.append(error(source.document.path, f"{cause} → {member}.", fix, line))
            elif member not in self._folders:
                cause = (
                    f"The ensemble `{source.name}` names `{member}`, which is not in {self._root}."
                )
                self.findings.append(error(source.document.path, cause, self.nearest(member), line))
            else:
                self._enter(member, callers)

    def _enter(
        self, name: str, callers: dict[str, tuple[ModelFolder, Iterator[tuple[str, int]]]]
    ) -> None:
        source = self._source(name)
        if isinstance(source, Finding):
            self.findings += [source] * (source not in self.findings)
        elif name not in self.ordered:
            callers[name] = source, iter(source.members.items())

    def _source(self, name: str) -> ModelFolder | Finding:
        if name not in self._read:
            folder = self._folders[name]
            try:
                folder.stat()
            except OSError as reason:
                self._read[name] = broken_link(folder, reason)
            else:
                self._read[name] = read_source(folder, list_files(folder))
        return self._read[name]


def _folders(root: Path) -> dict[str, Path]:
    """The folders in `root` by model name, and the broken links, which may stand for one."""
    try:
        entries = sorted(root.iterdir())
    except OSError as reason:
        if isinstance(reason, PermissionError):
            raise unreadable(root, reason) from None
        if os.path.islink(root) and not isinstance(reason, NotADirectoryError):  # noqa: PTH114
            link = broken_link(root, reason)
            raise FaultyFile(root, link.cause, link.fix) from None
        cause = f"There is no folder {root.absolute()}."
        raise FaultyFile(root, cause, "Point `modelRepository` at your models.") from None
    shown = [path for path in entries if not is_litter(path.name) and path.name[0] != "."]
    folders: dict[str, Path] = {}
    for path in filter(_may_be_folder, shown):
        if folders.setdefault(composed(path.name), path) != path:
            cause = "Two folders have this name, with their accents stored differently."
            raise FaultyFile(path, cause, "Remove or rename one.")
    _refuse_low_root(root, {path.name for path in shown}, folders)
    return folders


def _may_be_folder(path: Path) -> bool:
    try:
        return stat.S_ISDIR(path.stat().st_mode)
    except OSError:
        return True


def _refuse_low_root(root: Path, names: set[str], folders: dict[str, Path]) -> None:
    def holds_model_file(folder: Path) -> bool:
        return any(os.path.lexists(folder / name) for name in (*FILE_BACKENDS, "model.json"))

    # Triton ignores loose files, so a stray config beside real models is no fault.
    if any(os.path.lexists(folder / CONFIG) for folder in folders.values()):
        return
    numbered = [folder for name, folder in folders.items() if name.isdigit()]
    full = Path(os.path.abspath(root))  # noqa: PTH100 (`resolve` would follow links)
    if (CONFIG in names and (numbered or not folders)) or any(map(holds_model_file, numbered)):
        model = full
    elif full.name.isdigit() and holds_model_file(root):
        model = full.parent
    else:
        return
    raise FaultyFile(
        root,
        f"This folder is part of the model `{model.name}`, not a repository of models.",
        f"Use {model.parent} as the repository, and choose `{model.name}` with `models`.",
    )
