"""`tritonup check`: find a repository's mistakes before anything is rented."""

import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tritonup.app.source import AppSpec
from tritonup.check import CheckResult, Finding, check_repository
from tritonup.check.project import left_out_by_stacks
from tritonup.check.run import check_script, line_of_setting
from tritonup.errors import SettingsError
from tritonup.repository.findings import error
from tritonup.repository.selection import at_home
from tritonup.settings import Settings
from tritonup.settings.stack_file import ProjectFiles
from tritonup.text import counted
from tritonup_cli.options import JsonOption

_USUAL_FOLDER = Settings.model_fields["model_repository"].default
_COLOURS = {"error": "red", "warning": "yellow", "note": "blue"}


def check(
    path: Annotated[
        Path | None,
        typer.Argument(help="A model repository or a PyTriton script; by default the stack's."),
    ] = None,
    stack: Annotated[
        str | None,
        typer.Option("--stack", "-s", help="Check this stack's models, and their fit to it."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find every mistake in a model repository, offline. Exits with 1 if there is an error."""
    outcome = _check_stack(stack, path) if stack else _check_folder(path or _default_root())
    if as_json:
        typer.echo(json.dumps(_as_json(outcome), indent=2))
    else:
        _show(outcome)
    raise typer.Exit(1 if outcome.of("error") else 0)


def _check_folder(path: Path) -> CheckResult:
    outcome = _check_path(path)
    try:
        project = ProjectFiles.find(Path.cwd())
    except SettingsError:
        return outcome
    notes = left_out_by_stacks(project, path, _near(project.stacks_dir)) if outcome.models else []
    return replace(outcome, findings=(*outcome.findings, *notes))


def _check_path(path: Path) -> CheckResult:
    return check_script(AppSpec(path, path.parent)) if _is_script(path) else check_repository(path)


def _is_script(path: Path) -> bool:
    return path.suffix in (".py", ".ipynb") and not path.is_dir()


def _check_stack(stack: str, path: Path | None) -> CheckResult:
    project = ProjectFiles.find(Path.cwd())
    file = _near(project.stack_file(stack))
    try:
        settings = project.settings(stack)
    except SettingsError as refusal:
        # The models are still checked, if it is plain where they are.
        elsewhere = any(line_of_setting(file, key) for key in ("modelRepository", "app"))
        if not path and file.is_file() and not elsewhere:
            path = _near(project.root / _USUAL_FOLDER)
        outcome = _check_path(path) if path else CheckResult((), ())
        return replace(outcome, findings=(*_about_settings(file, refusal), *outcome.findings))
    if path and _is_script(path):
        settings = settings.model_copy(update={"app": path.absolute()})
    if settings.app and (not path or _is_script(path)):
        spec = AppSpec.of(settings, project.root)
        spec = replace(spec, script=_near(spec.script), folder=_near(spec.folder))
        return check_script(spec, settings, stack_file=file)
    root = path or _near(project.root / at_home(settings.model_repository))
    return check_repository(root, settings, stack_file=file)


def _about_settings(file: Path, refusal: SettingsError) -> list[Finding]:
    """The error lists its problems one to a line, each starting with its key."""
    findings = []
    for problem in str(refusal).split("\n  - ")[1:] or [str(refusal)]:
        key = re.match(r"`(\w+)", problem)
        line = line_of_setting(file, key[1]) if key else None
        if placed := re.match(rf".*{re.escape(file.name)}:(\d+): (.*)", problem):
            line, problem = int(placed[1]), placed[2]
        cause, _, fix = problem.partition(". ")
        fix = fix or "Correct it; `tritonup docs settings` lists every key."
        findings.append(error(file, f"{cause.rstrip('.')}.", fix, line))
    return sorted(findings, key=lambda finding: finding.line or 0)


def _default_root() -> Path:
    if _USUAL_FOLDER.exists():
        return Path(_USUAL_FOLDER)
    try:
        return _near(ProjectFiles.find(Path.cwd()).root / _USUAL_FOLDER)
    except SettingsError:
        return Path()


def _near(path: Path) -> Path:
    """The shorter way to write a path."""
    return min(Path(os.path.relpath(path)), path, key=lambda way: len(str(way)))


def _show(outcome: CheckResult) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    for finding in outcome.findings:
        label = typer.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
        cause, fix = finding.printable()
        text = f"{finding.place}: {label}: {cause}\n    {fix}"
        typer.echo(text.encode(encoding, "backslashreplace").decode(encoding))
    for line in outcome.memory:
        typer.echo(line.encode(encoding, "backslashreplace").decode(encoding))
    counts = [counted(len(outcome.of(kind)), kind) for kind in ("error", "warning")]
    checked = "the app" if outcome.app else counted(len(outcome.models), "model")
    typer.echo(f"Checked {checked}: {', '.join(counts)}.")


def _as_json(outcome: CheckResult) -> dict[str, object]:
    return {
        "ok": not outcome.of("error"),
        "models": outcome.models,
        "findings": [
            {
                "severity": finding.severity,
                "file": str(finding.file),
                "line": finding.line,
                "cause": finding.cause,
                "fix": finding.fix,
            }
            for finding in outcome.findings
        ],
        **({"gpuMemory": outcome.memory} if outcome.memory else {}),
    }
