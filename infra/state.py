"""The state of the stack that the program runs on."""

import psutil
import pulumi

from tritonup.commands import run
from tritonup.errors import DeployError
from tritonup.state import StackState


def read_state() -> StackState | None:
    """A program has no call that tells, so this runs `pulumi stack export`, which may fail."""
    # The engine's own executable, since another may be too old for the state.
    engines = (one for one in psutil.Process().parents() if one.name() == "pulumi")
    stack, organization = pulumi.get_stack(), pulumi.get_organization()
    if organization != "organization":  # Which is what a self-managed backend says.
        stack = f"{organization}/{pulumi.get_project()}/{stack}"
    try:
        engine = next((one.exe() for one in engines), "pulumi")
        command = [engine, "stack", "export", "--stack", stack, "--non-interactive"]
        return StackState(run(command, doing="read the state", timeout=60))
    except (DeployError, psutil.Error, ValueError):
        return None
