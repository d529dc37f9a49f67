"""`tritonup setup`: make this computer ready to run a project."""

import os
import shutil
from pathlib import Path

import typer

from tritonup.errors import TritonupError
from tritonup.settings.stack_file import ProjectFiles
from tritonup_cli import private_backend
from tritonup_cli.pulumi_cli import ensure_pulumi
from tritonup_cli.scaffold import link_environment
from tritonup_cli.stack import Stack


def setup() -> None:
    """Ready the project here after a clone: the Pulumi CLI, the .venv link, the local stack."""
    typer.echo("\n  ".join(["Ready. Next:", *prepare_project(ProjectFiles.find(Path.cwd()))]))


def prepare_project(project: ProjectFiles) -> list[str]:
    """Do the set-up, and return the commands that then serve the models."""
    link_environment(project.root)
    pulumi = ensure_pulumi(typer.echo)
    command = "pulumi" if shutil.which("pulumi") else str(pulumi)
    up = f"{command} up --stack local"
    if "PULUMI_BACKEND_URL" not in os.environ and not private_backend.user_has_login():
        private_backend.prepare(project, "local")
        return [". .tritonup/env    # no Pulumi login found, so the state stays in this folder", up]
    try:
        Stack(project, "local").pulumi("stack", "select", "--create", doing="create the stack")
    except TritonupError:
        # Most likely Pulumi wants to ask for a passphrase, which it can do only in a terminal.
        return [f"{command} stack select --create local", up]
    return [up]
