"""The state of the stack that the program runs on."""

from contextlib import suppress

import psutil
import pulumi

from tritonup.commands import run
from tritonup.errors import DeployError
from tritonup.state import StackState


def read_state() -> StackState | None:
    """A program has no call that tells, so this runs `pulumi stack export`, which may fail."""
    try:
        return StackState(ask_pulumi("stack", "export", "--stack", stack_name()))
    except (DeployError, ValueError):
        return None


def stack_name() -> str:
    """As `--stack` takes it."""
    stack, organization = pulumi.get_stack(), pulumi.get_organization()
    if organization != "organization":  # Which is what a self-managed backend says.
        stack = f"{organization}/{pulumi.get_project()}/{stack}"
    return stack


def ask_pulumi(*arguments: str) -> str:
    # The engine's own executable, since another may be too old for the state.
    engine = "pulumi"
    with suppress(psutil.Error):
        engines = (one for one in psutil.Process().parents() if one.name() == "pulumi")
        engine = next((one.exe() for one in engines), engine)
    return run([engine, *arguments, "--non-interactive"], doing="read the stack", timeout=60)
