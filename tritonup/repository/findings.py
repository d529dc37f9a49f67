"""What is wrong with a repository: where, why, and what to do about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tritonup.errors import RepositoryError

Severity = Literal["error", "warning", "note"]
SERVE_PT2 = (
    "Move the file out of the repository, delete its model's folder, and run "
    "`tritonup add FILE.pt2`, which writes one that serves it. Only an AOTInductor package can use "
    '`platform: "torch_aoti"`, with `image` set to Triton 26.03 or later.'
)
_LONGEST = 1000


@dataclass(frozen=True)
class Finding:
    """An error would fail the deployment, a warning looks unwise, and a note only informs."""

    severity: Severity
    file: Path
    line: int | None
    """None for a folder, or for a file as a whole."""
    cause: str
    fix: str

    @property
    def place(self) -> str:
        return printable(f"{self.file}:{self.line}" if self.line else str(self.file))

    def printable(self) -> tuple[str, str]:
        """The cause and the fix."""
        return printable(self.cause), printable(self.fix)

    def __str__(self) -> str:
        return f"{self.place}: {' '.join(self.printable())}"


class FaultyFile(RepositoryError):
    """A file cannot be read at all."""

    def __init__(self, file: Path, cause: str, fix: str, line: int | None = None) -> None:
        self.finding = Finding("error", file, line, cause, fix)
        super().__init__(str(self.finding))


def error(file: Path, cause: str, fix: str, line: int | None = None) -> Finding:
    return Finding("error", file, line, cause, fix)


def warning(file: Path, cause: str, fix: str, line: int | None = None) -> Finding:
    return Finding("warning", file, line, cause, fix)


def unreadable(file: Path, reason: OSError) -> FaultyFile:
    return FaultyFile(file, f"Cannot read it: {reason.strerror}.", "Make it readable.")


def refuse_errors(findings: Iterable[Finding]) -> None:
    """Raise one `RepositoryError` that lists every error, if there is any."""
    errors = [str(finding) for finding in findings if finding.severity == "error"]
    if len(errors) > 1:
        listed = "".join(f"\n  - {text}" for text in errors)
        raise RepositoryError(f"The models have {len(errors)} errors:{listed}")
    if errors:
        raise RepositoryError(errors[0])


def quoted(names: Iterable[object], most: int = 8) -> str:
    """`a`, `b`, `c`, cut short when there are many."""
    words = [f"`{name}`" for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest if words else "none"


def printable(text: str) -> str:
    """Names come from users' files, and must not steer their terminal, or flood it."""
    text = text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}…{text[-_LONGEST // 2 :]}"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def serve_gguf(name: str) -> str:
    """What to do with a GGUF file of this name in a version folder."""
    return (
        'Only the `vllm` backend reads GGUF: make config.pbtxt `backend: "vllm"`, and put a '
        f'model.json with `{{"model": "{name}"}}` beside the file.'
    )
