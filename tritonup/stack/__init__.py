"""Find a project's stack, and ask the Pulumi CLI about it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonup.errors import TritonupError
from tritonup.pulumi_command import run_pulumi
from tritonup.settings import Settings
from tritonup.settings.stack_file import ProjectFiles
from tritonup.stack import private_backend
from tritonup.stack.pulumi_cli import find_pulumi

USUAL_STACK = "local"
"""The one that a command means when none is named or selected."""
OPENED: dict["Stack", dict[str, Any]] = {}
"""The stacks whose outputs this process has read. Their servers' errors may quote their secrets."""


@dataclass(frozen=True)
class Stack:
    """One stack of the project in the current folder."""

    project: ProjectFiles
    name: str

    @classmethod
    def find(cls, name: str | None) -> "Stack":
        project = ProjectFiles.find(Path.cwd())
        private_backend.forget_others(project)
        return cls(project, name or _selected(project))

    def settings(self) -> Settings:
        """What the stack's file says, with secrets masked."""
        return self.project.settings(self.name)

    def environment(self) -> dict[str, str]:
        """For Pulumi: the user's login, unless the project's private backend has the stack."""
        env = {"PULUMI_SKIP_UPDATE_CHECK": "true", **os.environ}
        if "PULUMI_BACKEND_URL" not in env and private_backend.holds(self.project, self.name):
            return private_backend.environment(self.project)
        return env

    def pulumi(self, *arguments: str, doing: str, timeout: float = 120) -> str:
        """Run a Pulumi command on this stack, and return what it printed."""
        command = [str(find_pulumi()), *arguments, "--stack", self.name, "--non-interactive"]
        return run_pulumi(
            command, doing=doing, timeout=timeout, env=self.environment(), cwd=self.project.root
        )

    def outputs(self) -> dict[str, Any]:
        """The stack's outputs, with secrets readable."""
        arguments = ("stack", "output", "--json", "--show-secrets")
        outputs: dict[str, Any] = json.loads(
            self.pulumi(*arguments, doing=f"read the stack `{self.name}`")
        )
        OPENED[self] = outputs
        return outputs


def _selected(project: ProjectFiles) -> str:
    if "PULUMI_BACKEND_URL" not in os.environ and not private_backend.user_has_login():
        return USUAL_STACK
    command = [str(find_pulumi()), "stack", "--show-name", "--non-interactive"]
    try:
        selected = run_pulumi(
            command, doing="find the selected stack", timeout=60, cwd=project.root
        )
    except TritonupError:
        return USUAL_STACK
    return selected.strip() or USUAL_STACK
