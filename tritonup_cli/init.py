"""`tritonup init`: write a project."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tritonup.errors import TritonupError
from tritonup.settings.stack_file import ProjectFiles
from tritonup_cli.scaffold import write_project
from tritonup_cli.setup import prepare_project


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project's folder.")],
) -> None:
    """Write a Pulumi project: a stack for each target, and example models unless DIR has some."""
    try:
        name = write_project(folder)
    except OSError as error:
        raise TritonupError(f"Cannot write {error.filename}: {error.strerror}.") from None
    typer.echo(f"Wrote the project {name} in {folder}.")
    try:
        steps = prepare_project(ProjectFiles.find(folder))
    except TritonupError as error:
        raise TritonupError(
            f"{error}\nThe project was written. Run `tritonup setup` in it."
        ) from None
    typer.echo("\n  ".join(["Next:", f"cd {shlex.quote(str(folder))}", *steps]))
