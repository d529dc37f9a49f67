"""Ask the user before a step that cannot be undone."""

import sys

import typer

from tritonup_cli.inference.terminal import harmless


def confirm(question: str) -> bool:
    """Without a terminal nobody can answer, which counts as no."""
    return (
        sys.stdin is not None and sys.stdin.isatty() and typer.confirm(harmless(question), err=True)
    )
