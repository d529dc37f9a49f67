"""`tritonup setup`: make this computer ready to run a project."""

import os
import shutil
import sys
from pathlib import Path

import typer

from tritonup import computer
from tritonup.commands import run
from tritonup.errors import TritonupError
from tritonup.settings.stack_file import ProjectFiles
from tritonup.stack import Stack, private_backend
from tritonup.stack.pulumi_cli import ensure_pulumi
from tritonup_cli.scaffold import link_environment


def setup() -> None:
    """Prepare a cloned project: install Pulumi, link .venv and create the local stack."""
    typer.echo("\n  ".join(["Ready. Next:", *prepare_project(ProjectFiles.find(Path.cwd()))]))


def prepare_project(project: ProjectFiles) -> list[str]:
    """Do the set-up, and return the commands that then serve the models."""
    link_environment(project.root)
    _require_tritonup_in(project.root / ".venv")
    pulumi = ensure_pulumi(typer.echo)
    command = "pulumi" if shutil.which("pulumi") else str(pulumi)
    up = f"{command} up --stack local"
    if found := computer.this_computer():
        up = f"# The local stack cannot run on {found}. Use do-gpu, sagemaker or ssh."
    before = os.environ.get("PULUMI_BACKEND_URL")
    private_backend.forget_others(project)
    borrowed = before != os.environ.get("PULUMI_BACKEND_URL")
    if borrowed or not (before or private_backend.user_has_login()):
        private_backend.prepare(project, "local")
        return [". .tritonup/env    # keeps Pulumi's state in this folder, with no login", up]
    try:
        Stack(project, "local").pulumi("stack", "select", "--create", doing="create the stack")
    except TritonupError:
        # Most likely Pulumi wants to ask for a passphrase, which it can do only in a terminal.
        return [f"{command} stack select --create local", up]
    return [up]


def _require_tritonup_in(environment: Path) -> None:
    if environment.resolve() == Path(sys.prefix).resolve():
        return
    try:
        run([environment / "bin/python", "-I", "-c", "import infra.dynamic"], doing="", timeout=120)
    except TritonupError:
        raise TritonupError(
            f"Pulumi runs the project with {environment}, which has no tritonup. Install it there, "
            "or move that folder away."
        ) from None
