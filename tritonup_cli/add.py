"""`tritonup add`: write a model's folder, and list it in the stacks."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from tritonup.add.adding import Added, add_model, choose_repository
from tritonup.add.draft import Draft
from tritonup.add.files import draft_python
from tritonup.add.names import require_valid
from tritonup.add.sources import Choices, draft_source
from tritonup.add.stacks import in_words, read_stacks
from tritonup.add.trying import call_to_try, obstacles
from tritonup.check.project import describe_fit
from tritonup.settings.stack_file import ProjectFiles
from tritonup.stack import USUAL_STACK
from tritonup_cli.asking import confirm
from tritonup_cli.inference.terminal import say
from tritonup_cli.source_options import NameOption, PickleOption, RemoteCodeOption, TaskOption


def _for_files(name: str, metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel="Model files", **more)


def add(
    source: Annotated[
        str | None,
        typer.Argument(
            help="A Hugging Face model, as OWNER/NAME, OWNER/NAME@REVISION or its address; a "
            "folder with one; or an .onnx, .pt, .pt2, .gguf, .joblib or .skops file."
        ),
    ] = None,
    name: NameOption = None,
    task: TaskOption = None,
    python: Annotated[
        str | None, typer.Option(metavar="NAME", help="Write a Python model for you to edit.")
    ] = None,
    stack: Annotated[
        str | None, typer.Option("--stack", "-s", help="List it in this stack only, not in all.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a model of the same name without asking.")
    ] = False,
    trust_remote_code: RemoteCodeOption = False,
    inputs: Annotated[
        list[str] | None,
        _for_files(
            "--input",
            "NAME:TYPE:SHAPE",
            "An input that the file does not describe, such as x:FP32:-1,3,224,224.",
        ),
    ] = None,
    outputs: Annotated[
        list[str] | None, _for_files("--output", "NAME:TYPE:SHAPE", "The same for an output.")
    ] = None,
    requirements: Annotated[
        list[str] | None, _for_files("--requirement", "PACKAGE", "A package that the model needs.")
    ] = None,
    max_batch_size: Annotated[
        int | None, _for_files("--max-batch-size", "N", "0 turns batching off.", min=0)
    ] = None,
    trust_pickle: PickleOption = False,
) -> None:
    """Add a model from Hugging Face, a folder or a file, and list it in the stacks."""
    choices = Choices(
        name=name,
        task=task,
        trust_remote_code=trust_remote_code,
        inputs=inputs or (),
        outputs=outputs or (),
        requirements=requirements or (),
        max_batch_size=max_batch_size,
        trust_pickle=trust_pickle,
    )
    if (source is None) == (python is None):
        raise typer.BadParameter("give either a SOURCE or --python NAME")
    if python is not None and choices != Choices():
        raise typer.BadParameter("--python NAME goes only with --stack and --force")
    project = ProjectFiles.find(Path.cwd())
    stack = stack and stack.rpartition("/")[2]
    choose_repository(project, read_stacks(project, stack), stack)  # Before the slow part.
    if source is None:
        draft = draft_python(require_valid(python or ""))
    else:
        draft = draft_source(source, choices, confirm=confirm, report=say)
    added = add_model(project, draft, stack=stack, may_replace=lambda q: force or confirm(q))
    describe(project, draft, added)
    if source and Path(source).is_dir() and Path(source).resolve() != added.folder:
        _warn_of_a_stray(Path(source), added.folder.parent)
    first = stack or min(added.serving, key=lambda one: one != USUAL_STACK, default=USUAL_STACK)
    say(f"Next:\n  pulumi up --stack {first}\n  {call_to_try(draft, first)}")


def describe(project: ProjectFiles, draft: Draft, added: Added) -> None:
    place = min(os.path.relpath(added.folder), str(added.folder), key=len)
    say(f"Added {draft.name}, {draft.summary}, in {place}.")
    served = [f"It is among the models of {in_words(added.serving)}."] if added.serving else []
    for line in (*draft.notes, *served, *added.notes, *describe_fit(project, draft.name)):
        say(line)
    for obstacle in obstacles(project, added.folder, added.serving):
        say(f"warning: {obstacle}")


def _warn_of_a_stray(source: Path, repository: Path) -> None:
    if source.resolve().parent == repository:
        say(f"warning: {source} is in the model repository, and is no Triton model. Move it out.")
