"""Take a model out of a project: its name from the stacks' lists, and its folder."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tritonup.add import placing, record
from tritonup.add.draft import AddError
from tritonup.add.stacks import (
    USUAL_REPOSITORY,
    StackModels,
    changing,
    in_words,
    read_stacks,
    rewriting,
)
from tritonup.errors import suggest
from tritonup.repository.findings import quoted
from tritonup.repository.selection import select
from tritonup.settings.models_list import NotEditable
from tritonup.settings.stack_file import ProjectFiles


@dataclass
class Removed:
    folder: Path | None = None
    """The one that was deleted."""
    unlisted: list[str] = field(default_factory=list)
    """The stacks whose lists have lost its name."""
    notes: list[str] = field(default_factory=list)


def remove_model(
    project: ProjectFiles, name: str, *, stack: str | None = None, may_delete: Callable[[str], bool]
) -> Removed:
    """With `stack`, only that one's list changes, and the folder stays if another serves it."""
    with changing(project):
        everyone = read_stacks(project, stack)
        repository = _repository(project, everyone, name, stack)
        stacks = [one for one in everyone if one.repository == repository]
        leaving = [one for one in stacks if stack in (None, one.name)]
        keeping = [one.name for one in stacks if one not in leaving and _may_serve(one, name)]
        folder, removed = repository / name, Removed()
        others = [other for other in _models_in(repository) if other != name]
        if keeping:
            _require_listed(leaving[0], name)
            removed.notes.append(f"Its folder stays, for {in_words(keeping)}.")
        else:
            _refuse_member(repository, name)
            removed.folder = folder if os.path.lexists(folder) else None
        _refuse_to_empty(leaving, name, harmless=not (others or keeping))
        edits = {one.name: edit for one in leaving if (edit := _unlisting(one, name, removed))}
        for one in leaving:
            if edit := _unaliasing(one, name, edits.get(one.name), removed):
                edits[one.name] = edit
        if removed.folder:
            _ask_to_delete(project, folder, may_delete)
        with rewriting(edits, stacks):
            if removed.folder:
                placing.delete(folder)
                record.forget(project.root, name)
        if removed.folder and not others:
            removed.notes.append("The repository has no model left, so add one before `pulumi up`.")
    return removed


def _models_in(repository: Path) -> list[str]:
    found = repository.glob("[!.]*")
    return sorted(path.name for path in found if path.is_dir() or path.is_symlink())


def _may_serve(stack: StackModels, name: str) -> bool:
    return not stack.listing.names or name in stack.listing.names


def _repository(
    project: ProjectFiles, stacks: list[StackModels], name: str, stack: str | None
) -> Path:
    """The one that has the model, or whose stacks still list it."""
    known: dict[Path, set[str]] = {} if stacks else {project.root / USUAL_REPOSITORY: set()}
    for one in stacks:
        if stack in (None, one.name):
            known.setdefault(one.repository, set()).update(one.listing.names or ())
    for repository, listed in known.items():
        # A list may hold anything, and only a folder right in the repository may be deleted.
        listed -= {word for word in listed if "/" in word or word.startswith(".")}
        listed.update(_models_in(repository))
    holders = [repository for repository, names in known.items() if name in names]
    if len(holders) > 1:
        raise AddError(f"{quoted(holders)} each have a `{name}`. Choose one with --stack.")
    if not holders:
        names = sorted(set().union(*known.values()))
        hint = suggest(name[:200], names) or f" The models are {quoted(names, 30)}."
        raise AddError(f"There is no model {name[:200]!r}.{hint}")
    return holders[0]


def _require_listed(stack: StackModels, name: str) -> None:
    if stack.listing.names == ():
        raise AddError(
            f"The stack {stack.name} has no `models` list, so it serves every folder. Name those "
            f"that it should serve: `pulumi config set models A,B --stack {stack.name}`."
        )
    if not _may_serve(stack, name):
        raise AddError(f"The stack {stack.name} does not list `{name}`, so nothing was changed.")


def _refuse_member(repository: Path, name: str) -> None:
    sources = select(repository).sources.values()
    if callers := [one.name for one in sources if name in one.members and one.name != name]:
        raise AddError(
            f"`{name}` is a member of the ensemble {quoted(callers)}. Remove that first, or take "
            "the step out of its config.pbtxt."
        )
    if callers := [one.name for one in sources if name in one.callees]:
        raise AddError(
            f"The code of {quoted(callers)} calls `{name}`. Remove that first, or the call."
        )


def _refuse_to_empty(stacks: list[StackModels], name: str, *, harmless: bool) -> None:
    alone = [one.name for one in stacks if one.listing.names == (name,)]
    if alone and not harmless:
        raise AddError(
            f"`{name}` is the only model of {in_words(alone)}, and an empty `models` list would "
            "serve every model. First add another with `tritonup add`, or choose one with "
            f"`pulumi config set models NAME --stack {alone[0]}`."
        )


def _unlisting(stack: StackModels, name: str, removed: Removed) -> bytes | None:
    if stack.listing.names is not None and name not in stack.listing.names:
        return None
    try:
        edit = stack.listing.removing(name)
    except NotEditable as refusal:
        removed.notes.append(f"{refusal} If it names `{name}`, take that out yourself.")
        return None
    removed.unlisted.append(stack.name)
    return edit


def _unaliasing(
    stack: StackModels, name: str, edited: bytes | None, removed: Removed
) -> bytes | None:
    """`pulumi up` would warn of an alias of the model."""
    if not (found := stack.listing.aliases_of(name)):
        return None
    aliases = quoted(found, 4)
    try:
        edit = stack.listing.without_aliases_of(name, edited or stack.listing.content)
    except NotEditable as refusal:
        removed.notes.append(f"{refusal} Take {aliases} out of it yourself.")
        return None
    removed.notes.append(f"The stack {stack.name} no longer has the alias {aliases}.")
    return edit


def _ask_to_delete(project: ProjectFiles, folder: Path, ask: Callable[[str], bool]) -> None:
    if not (own := record.irreplaceable(project.root, folder)):
        return
    loss = f"{folder} has files that `tritonup add` cannot write again: {quoted(own, 4)}."
    if not ask(f"{loss} Delete them?"):
        raise AddError(f"{loss} Nothing was removed. To delete them, add --force.")
