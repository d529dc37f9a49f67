"""`--column`, as `infer`, `bench` and `tune` take it."""

from collections.abc import Sequence
from typing import Annotated

import typer

from tritonup.client import Signature
from tritonup.client.values import describe

ColumnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME | INPUT=NAME", help="The column or key of --input to send."),
]


def chosen_columns(signature: Signature, choices: Sequence[str]) -> dict[str, list[str]]:
    """For each input that was named, the columns that hold it."""
    columns: dict[str, list[str]] = {}
    for choice in choices:
        name, equals, column = choice.partition("=")
        if not (equals and any(spec.name == name for spec in signature.inputs)):
            if len(signature.required_inputs) != 1:
                raise typer.BadParameter(f"write --column INPUT=NAME. {describe(signature)}")
            name, column = signature.required_inputs[0].name, choice
        columns.setdefault(name, []).append(column)
    return columns
