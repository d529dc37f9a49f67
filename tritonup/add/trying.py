"""What to tell the user once a model is in place: where it cannot run, and how to call it."""

import json
import shlex
from pathlib import Path

from tritonup.add.draft import Draft
from tritonup.check import check_repository
from tritonup.errors import TritonupError
from tritonup.repository.sample import SAMPLE
from tritonup.settings.stack_file import ProjectFiles

_OWN_FILES = {"image-classification": "photo.jpg", "speech-to-text": "speech.mp3"}
_LONGEST_VALUE = 70


def obstacles(project: ProjectFiles, folder: Path, stacks: list[str]) -> list[str]:
    """A paragraph for each stack whose next `pulumi up` would refuse the model."""
    found = []
    for stack in stacks:
        try:
            settings = project.settings(stack)
            findings = check_repository(folder.parent, settings).of("error")
        except TritonupError:
            continue  # A stack that is not set up yet has no target to speak of.
        # Of two requirements that conflict, the error is at one and names the other.
        own = [e for e in findings if e.file.is_relative_to(folder) or f"{folder}/" in e.cause]
        if own:
            reasons = " ".join(dict.fromkeys(" ".join(error.printable()) for error in own))
            way_out = f"`tritonup remove {folder.name} --stack {stack}` takes it off that list."
            found.append(
                f"The stack {stack} cannot serve it as things stand. {reasons}"
                + (f" {way_out}" if settings.models else "")
            )
    return found


def call_to_try(draft: Draft, stack: str) -> str:
    words = ["tritonup", "infer", draft.name, *_arguments(draft)]
    call = shlex.join([*words, "--stack", stack])
    own = _OWN_FILES.get(draft.task)
    return f"{call}\nTo send your own file, write `--file {own}` for `--sample`." if own else call


def _arguments(draft: Draft) -> list[str]:
    """The sample's values where they are short enough to type."""
    if draft.task == "chat":
        return ["What is the capital of France?", "--chat"]
    sample = draft.files.get(SAMPLE)
    values = list(json.loads(sample)["inputs"].values()) if isinstance(sample, bytes) else []
    if draft.task and values and all(isinstance(value, str) for value in values):
        return values
    if len(values) == 1:
        inner = values[0]
        while isinstance(inner, list) and len(inner) == 1:
            inner = inner[0]
        typed = inner if isinstance(inner, str) else json.dumps(values[0])
        # Several strings, or bytes, have no such plain form.
        plain = isinstance(inner, str) or '"' not in typed
        if plain and 0 < len(typed) <= _LONGEST_VALUE and not typed.startswith("-"):
            return [typed]
    return ["--sample"]
