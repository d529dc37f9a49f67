"""`tritonup init`: write a project."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tritonup.add.draft import Draft
from tritonup.errors import TritonupError
from tritonup.settings.stack_file import ProjectFiles
from tritonup.stack import USUAL_STACK
from tritonup_cli.asking import confirm
from tritonup_cli.inference.terminal import say
from tritonup_cli.scaffold import require_room, undone_on_failure, write_project
from tritonup_cli.setup import prepare_project
from tritonup_cli.source_options import NameOption, PickleOption, RemoteCodeOption, TaskOption


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")],
    model: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE", help="Start with this model, as `add` takes it, and no examples."
        ),
    ] = None,
    name: NameOption = None,
    task: TaskOption = None,
    trust_remote_code: RemoteCodeOption = False,
    trust_pickle: PickleOption = False,
) -> None:
    """Write a Pulumi project: a stack for each target, and example models unless DIR has some."""
    if model is None and any((name, task, trust_remote_code, trust_pickle)):
        raise typer.BadParameter("the options about a model need --model SOURCE")
    try:
        require_room(folder)
        if model is None:
            with undone_on_failure(folder):
                written = write_project(folder)
            typer.echo(f"Wrote the project {written} in {folder}.")
            calls = []
        else:
            from tritonup.add.sources import Choices, draft_source  # Slow to import.

            choices = Choices(
                name=name, task=task, trust_remote_code=trust_remote_code, trust_pickle=trust_pickle
            )
            calls = [_start_with(draft_source(model, choices, confirm=confirm, report=say), folder)]
    except OSError as error:
        raise TritonupError(f"Cannot write {error.filename}: {error.strerror}.") from None
    try:
        steps = prepare_project(ProjectFiles.find(folder))
    except TritonupError as error:
        raise TritonupError(
            f"{error}\nThe project was written. Run `tritonup setup` in it."
        ) from None
    typer.echo("\n  ".join(["Next:", f"cd {shlex.quote(str(folder))}", *steps, *calls]))


def _start_with(draft: Draft, folder: Path) -> str:
    """Write the project and the model, and return the call to try."""
    from tritonup.add.adding import add_model
    from tritonup.add.trying import call_to_try
    from tritonup_cli.add import describe

    if (taken := folder / "model_repository" / draft.name).exists():
        raise TritonupError(f"{taken} exists already. Choose another name with --name.")
    with undone_on_failure(folder):
        written = write_project(folder, only=draft.name)
        project = ProjectFiles.find(folder)
        added = add_model(project, draft, may_replace=lambda _: False)
    typer.echo(f"Wrote the project {written} in {folder}.")
    describe(project, draft, added)
    return call_to_try(draft, USUAL_STACK)
