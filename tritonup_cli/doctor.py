"""`tritonup doctor`: whether this computer and your account are ready for `pulumi up`."""

import json
import pkgutil
from dataclasses import asdict
from pathlib import Path

import typer

from tritonup.errors import SettingsError, TritonupError
from tritonup.ops.checkup import Checkup, Diagnosis, Doubt
from tritonup.ops.scrub import printable
from tritonup.redaction import redact
from tritonup.settings.host import HostSettings
from tritonup.settings.stack_file import ProjectFiles
from tritonup.stack import Stack
from tritonup.targets import TARGETS
from tritonup_cli.checkup import computer
from tritonup_cli.options import JsonOption, StackOption

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


def doctor(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Check the Pulumi CLI, rsync, credentials, quota and limits before a first deployment.

    It rents and changes nothing, and exits with 1 if a check fails.

    `tritonup check` judges the models.
    """
    checkup = Checkup((lambda _: None) if as_json else _show)
    has_pulumi = checkup.check("Pulumi CLI", computer.pulumi_cli)
    try:
        project = ProjectFiles.find(Path.cwd())
    except SettingsError as error:
        _without_project(checkup, error, named=stack is not None)
    else:
        found = Stack.find(stack) if has_pulumi else Stack(project, stack or "local")
        _check_stack(checkup, found, has_pulumi=has_pulumi)
    if as_json:
        checks = [asdict(one) | {"detail": redact(one.detail)} for one in checkup.results]
        typer.echo(json.dumps({"ok": checkup.passed, "checks": checks}, indent=2))
    if not checkup.passed:
        raise typer.Exit(1)


def _without_project(checkup: Checkup, error: SettingsError, *, named: bool) -> None:
    def project() -> str:
        lacks_one = "There is no Pulumi.yaml" in str(error) and not named
        raise (Doubt if lacks_one else TritonupError)(f"No credentials were checked. {error}")

    checkup.check("rsync", lambda: computer.copying(own_key=True, needed=False))
    checkup.check("Project", project)


def _check_stack(checkup: Checkup, stack: Stack, *, has_pulumi: bool) -> None:
    def described() -> str:
        return f"the stack `{stack.name}` has the target {stack.settings().target}"

    if not checkup.check("Settings", described):
        return
    settings = stack.settings()
    if has_pulumi:
        checkup.check("State", lambda: computer.state(checkup, stack))
    if isinstance(settings, HostSettings):
        checkup.check("rsync", lambda: computer.copying(own_key=not settings.login()))
    target = TARGETS[settings.target]
    pkgutil.resolve_name(target.doctor)(checkup, stack, settings)
    if target.lacks:
        checkup.check("Lacks", lambda: "\n".join(target.lacks.values()))


def _show(result: Diagnosis) -> None:
    state = typer.style(f"{result.state:<8}", fg=_COLOURS[result.state])
    detail = f"\n{'':21}".join(map(printable, redact(result.detail).splitlines()))
    typer.echo(f"{state}{result.name:<13}{detail}")
