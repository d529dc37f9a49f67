"""Which sample belongs to which of the models that an app binds."""

from collections.abc import Sequence
from pathlib import Path

from tritonup.app.source import SAMPLES, sample_folders
from tritonup.errors import suggest
from tritonup.repository.findings import Finding, error, quoted
from tritonup.repository.sample import SAMPLE


def sample_folder_of(script: Path, model: str, bound: Sequence[str]) -> Path:
    """Where the sample of one of the `bound` models lies, or should."""
    usual = script.parent if len(bound) == 1 else script.parent / SAMPLES / model
    return sample_folders(script).get(model, usual)


def misplaced_samples(script: Path, bound: Sequence[str]) -> list[Finding]:
    """The samples that would be sent to none of the `bound` models."""
    faults = [
        error(
            folder,
            f"It is named after no model. The script binds {quoted(bound)}.",
            suggest(name, bound).strip() or "Rename or remove it.",
        )
        for name, folder in sorted(sample_folders(script).items())
        if name not in bound
    ]
    if len(bound) > 1 and (shared := script.with_name(SAMPLE)).is_file():
        cause = f"The script binds {quoted(bound)}, so this sample is ambiguous."
        fix = f"Move it to {script.parent / SAMPLES / 'MODEL' / SAMPLE}."
        faults.append(error(shared, cause, fix))
    return faults
