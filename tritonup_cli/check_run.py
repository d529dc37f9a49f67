"""`tritonup check --run`: try the models on this computer."""

import json
from contextlib import suppress

import typer
from pydantic import SecretStr

from tritonup.app.source import AppSpec
from tritonup.check import CheckResult, Finding
from tritonup.check.subject import Subject
from tritonup.check.trial import TrialReport, try_repository, try_script
from tritonup.errors import TritonupError
from tritonup.settings import Settings
from tritonup.settings.stack_file import ENCRYPTED
from tritonup.stack import Stack


def try_models(subject: Subject, checked: CheckResult, stack: str | None) -> TrialReport:
    """Progress goes to standard error, so that the report alone can be piped on."""
    place, settings, withheld = subject.place, subject.settings, list[str]()
    if settings and stack:
        settings, withheld = _with_secrets(settings, stack)
    if isinstance(place, AppSpec):
        return try_script(place, checked, settings, _progress, withheld=withheld)
    if subject.is_readable:
        return try_repository(place, checked, settings, _progress, withheld=withheld)
    why = "The stack's file has errors."
    note = Finding("note", place, None, f"No model was tried. {why}", "Correct them first.")
    names = checked.models
    return TrialReport(dict.fromkeys(names, "not tried"), [note], dict.fromkeys(names, why))


def _with_secrets(settings: Settings, stack: str) -> tuple[Settings, list[str]]:
    """The settings with `env` decrypted, and the names of the secrets that could not be."""
    env = settings.plain_env()
    if ENCRYPTED in env.values():
        with suppress(TritonupError):
            text = Stack.find(stack).pulumi("config", "get", "env", doing="decrypt `env`")
            opened = json.loads(text)
            env = {k: str(opened.get(k, v)) if v == ENCRYPTED else v for k, v in env.items()}
    withheld = sorted(name for name, value in env.items() if value == ENCRYPTED)
    known = {name: SecretStr(value) for name, value in env.items() if name not in withheld}
    return settings.model_copy(update={"env": known}), withheld


def _progress(message: str) -> None:
    typer.echo(message, err=True)
