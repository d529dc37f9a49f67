"""`tritonup remove`: delete a model's folder, and take it off the stacks' lists."""

import os
from pathlib import Path
from typing import Annotated

import typer

from tritonup.add.removing import remove_model
from tritonup.add.stacks import in_words
from tritonup.settings.stack_file import ProjectFiles
from tritonup_cli.asking import confirm
from tritonup_cli.inference.terminal import say


def remove(
    name: Annotated[str, typer.Argument(help="The model's name.")],
    stack: Annotated[
        str | None,
        typer.Option(
            "--stack", "-s", help="Only from this stack. The folder stays if another serves it."
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", "--yes", "-y", help="Delete your own files without asking.")
    ] = False,
) -> None:
    """Delete a model's folder, and take its name off the stacks' lists."""
    name = name.removesuffix("/")
    removed = remove_model(
        ProjectFiles.find(Path.cwd()),
        name,
        stack=stack and stack.rpartition("/")[2],
        may_delete=lambda question: force or confirm(question),
    )
    if folder := removed.folder:
        say(f"Deleted {min(os.path.relpath(folder), str(folder), key=len)}.")
    if removed.unlisted:
        say(f"Took {name} out of `models` in {in_words(removed.unlisted)}.")
    for note in removed.notes:
        say(note)
    say("A running server goes on serving it until its stack's next `pulumi up`.")
