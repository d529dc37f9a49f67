"""The options about a model's source, which `add` and `init` share."""

from typing import Annotated

import typer

from tritonup.add.task import SUMMARIES, task_named


def _task(word: str) -> str:
    try:
        return task_named(word)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


NameOption = Annotated[
    str | None, typer.Option(help="The name to serve it under; by default the source's own.")
]
TaskOption = Annotated[
    str | None,
    typer.Option(
        "--task",
        parser=_task,
        metavar="TASK",
        help=f"For a model whose files do not settle it: {', '.join(SUMMARIES)}.",
    ),
]
RemoteCodeOption = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let the server run the model's own code.")
]
PickleOption = Annotated[
    bool,
    typer.Option(
        "--trust-pickle",
        help="Load a scikit-learn pickle on this computer without asking.",
        rich_help_panel="Model files",
    ),
]
