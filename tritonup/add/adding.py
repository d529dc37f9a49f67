"""Add a drafted model to a project: its folder, and its name in the stacks' lists."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tritonup.add import placing, record
from tritonup.add.draft import AddError, Draft
from tritonup.add.stacks import USUAL_REPOSITORY, StackModels, changing, read_stacks, rewriting
from tritonup.repository.findings import quoted
from tritonup.settings.models_list import NotEditable
from tritonup.settings.stack_file import ProjectFiles
from tritonup.stack import USUAL_STACK


@dataclass
class Added:
    folder: Path
    serving: list[str] = field(default_factory=list)
    """The stacks that now serve it."""
    notes: list[str] = field(default_factory=list)


def add_model(
    project: ProjectFiles,
    draft: Draft,
    *,
    stack: str | None = None,
    may_replace: Callable[[str], bool],
) -> Added:
    """With `stack`, only that one's list changes. Either all is written, or nothing."""
    with changing(project):
        stacks = read_stacks(project, stack)
        repository = choose_repository(project, stacks, stack)
        added = Added(repository / draft.name)
        if os.path.lexists(added.folder):
            _ask_to_replace(project, added.folder, may_replace)
        edits = {}
        for one in stacks:
            if edit := _listing(one, added, wanted=stack in (None, one.name)):
                edits[one.name] = edit
        with placing.staged(repository, draft) as folder, rewriting(edits, stacks):
            placing.put(folder, added.folder)
        record.remember(project.root, draft)
    return added


def choose_repository(project: ProjectFiles, stacks: list[StackModels], stack: str | None) -> Path:
    """That of `stack`, or the one that all share, or that of the stack `local`."""
    by_stack = {one.name: one.repository for one in stacks}
    folders = set(by_stack.values()) or {project.root / USUAL_REPOSITORY}
    if stack or (len(folders) > 1 and USUAL_STACK in by_stack):
        return by_stack[stack or USUAL_STACK]
    if len(folders) > 1:
        raise AddError("The stacks differ in `modelRepository`. Choose one with --stack.")
    return folders.pop()


def _ask_to_replace(project: ProjectFiles, folder: Path, ask: Callable[[str], bool]) -> None:
    own = record.irreplaceable(project.root, folder)
    loss = f", with {quoted(own, 4)}" if own else ""
    if not ask(f"{folder} exists already{loss}. Replace it?"):
        raise AddError(
            f"{folder} exists already, and was left as it is. Choose another name with --name, "
            "or replace it with --force."
        )


def _listing(stack: StackModels, added: Added, *, wanted: bool) -> bytes | None:
    """The stack's new file, if it needs one. Notes in `added` what the stack will do."""
    listing, name = stack.listing, added.folder.name
    if stack.repository != added.folder.parent:
        if wanted:
            added.notes.append(
                f"The stack {stack.name} takes its models from {stack.repository}. To add the "
                f"model there too, repeat the command with --stack {stack.name}."
            )
        return None
    # An empty list means every model, so a name in it would turn the others off.
    serves_all = listing.names == () and (not listing.key or _has_others(added.folder))
    if serves_all or name in (listing.names or ()) or (listing.names == () and not wanted):
        added.serving.append(stack.name)
        return None
    if not wanted:
        return None
    try:
        edit = listing.adding(name)
    except NotEditable as refusal:
        added.notes.append(f"{refusal} To serve the model there, add `{name}` to it yourself.")
        return None
    added.serving.append(stack.name)
    return edit


def _has_others(folder: Path) -> bool:
    return any(other != folder for other in folder.parent.glob("[!.]*/"))
