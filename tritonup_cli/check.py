"""`tritonup check`: find a repository's mistakes before anything is rented."""

import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tritonup.app.source import AppSpec
from tritonup.check import CheckResult, Finding
from tritonup.check.main_memory import OnCpu
from tritonup.check.project import left_out_by_stacks
from tritonup.check.run import line_of_setting
from tritonup.check.subject import Subject
from tritonup.errors import SettingsError
from tritonup.repository.findings import error
from tritonup.repository.selection import at_home
from tritonup.settings import Settings
from tritonup.settings.stack_file import ProjectFiles
from tritonup.text import counted
from tritonup_cli.options import JsonOption

if TYPE_CHECKING:
    from tritonup.check.trial import TrialReport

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
    run: Annotated[
        bool,
        typer.Option(
            "--run",
            help="Also install the models' requirements, load the models on this computer and "
            "send their samples. This runs their code.",
        ),
    ] = False,
) -> None:
    """Find every mistake in a model repository, offline. Exits with 1 if there is an error."""
    subject, outcome = (
        _check_stack(stack, path) if stack else _check_folder(path or _default_root())
    )
    trial = None
    if run:
        from tritonup_cli.check_run import try_models  # Plain `check` needs none of its imports.

        trial = try_models(subject, outcome, stack)
        outcome = replace(outcome, findings=(*outcome.findings, *trial.findings))
    if as_json:
        tried = {"run": _trial_as_json(trial)} if trial else {}
        typer.echo(json.dumps(_as_json(outcome) | tried, indent=2))
    else:
        _show(outcome, trial)
    raise typer.Exit(1 if outcome.of("error") else 0)


def _check_folder(path: Path) -> tuple[Subject, CheckResult]:
    subject = _subject_at(path)
    outcome = subject.check()
    try:
        project = ProjectFiles.find(Path.cwd())
    except SettingsError:
        return subject, outcome
    notes = left_out_by_stacks(project, path, _near(project.stacks_dir)) if outcome.models else []
    return subject, replace(outcome, findings=(*outcome.findings, *notes))


def _subject_at(path: Path) -> Subject:
    return Subject(AppSpec(path, path.parent) if _is_script(path) else path)


def _is_script(path: Path) -> bool:
    return path.suffix in (".py", ".ipynb") and not path.is_dir()


def _check_stack(stack: str, path: Path | None) -> tuple[Subject, CheckResult]:
    project = ProjectFiles.find(Path.cwd())
    file = _near(project.stack_file(stack))
    try:
        settings = project.settings(stack)
    except SettingsError as refusal:
        # The models are still checked, if it is plain where they are.
        elsewhere = any(line_of_setting(file, key) for key in ("modelRepository", "app"))
        if not path and file.is_file() and not elsewhere:
            path = _near(project.root / _USUAL_FOLDER)
        outcome = _subject_at(path).check() if path else CheckResult((), ())
        findings = (*_about_settings(file, refusal), *outcome.findings)
        return Subject(file, is_readable=False), replace(outcome, findings=findings)
    if path and _is_script(path):
        settings = settings.model_copy(update={"app": path.absolute()})
    if settings.app and (not path or _is_script(path)):
        spec = AppSpec.of(settings, project.root)
        subject = Subject(
            replace(spec, script=_near(spec.script), folder=_near(spec.folder)), settings
        )
    else:
        subject = Subject(
            path or _near(project.root / at_home(settings.model_repository)), settings
        )
    return subject, subject.check(file)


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


def _show(outcome: CheckResult, trial: "TrialReport | None") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    for finding in outcome.findings:
        label = typer.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
        cause, fix = finding.printable()
        text = f"{finding.place}: {label}: {cause}\n    {fix}"
        typer.echo(text.encode(encoding, "backslashreplace").decode(encoding))
    for line in (*outcome.memory, *(trial.summary() if trial else ())):
        typer.echo(line.encode(encoding, "backslashreplace").decode(encoding))
    counts = [counted(len(outcome.of(kind)), kind) for kind in ("error", "warning")]
    checked = "the app" if outcome.app else counted(len(outcome.models), "model")
    typer.echo(f"Checked {checked}: {', '.join(counts)}.")


def _trial_as_json(trial: "TrialReport") -> dict[str, object]:
    return {
        name: {
            "result": result,
            **({"reason": trial.reasons[name]} if name in trial.reasons else {}),
        }
        for name, result in sorted(trial.results.items())
    }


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
        **({"mainMemory": list(map(_memory_as_json, outcome.on_cpu))} if outcome.on_cpu else {}),
    }


def _memory_as_json(model: OnCpu) -> dict[str, object]:
    """The bytes are those of one instance."""
    one = model.footprint
    return {
        "model": model.name,
        "instances": model.instances,
        "bytesPerWeight": one.weight_bytes,
        "guessed": one.language.shape.guessed,
        "savedBytes": one.language.shape.weight_bytes,
        "loadedBytes": one.loaded,
        "loadingBytes": one.loading,
        "mostCacheBytes": one.most_cache,
    }
