"""The table's rows. No check can pass by being left out, or end the others by raising."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

Verdict = tuple[bool, str]
"""Whether a check passed, and what it found."""
_LONGEST = 400


class NotRun(Exception):
    """Says why a check cannot be made here."""


class Check(NamedTuple):
    subject: str
    finding: str
    passed: bool | None
    """None if it could not be run here."""

    def __str__(self) -> str:
        verdict = {True: "ok", False: "FAILED", None: "not run"}[self.passed]
        finding = " ".join(self.finding.split())
        if len(finding) > _LONGEST:  # An error's cause is at one end or the other.
            finding = f"{finding[: _LONGEST // 2]} … {finding[-_LONGEST // 2 :]}"
        return f"{verdict:8}{self.subject:35} {finding}"


def attempt(subject: str, check: Callable[[], Verdict]) -> Check:
    try:
        passed, finding = check()
    except NotRun as reason:
        return Check(subject, str(reason), None)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
        place = f"{Path(last.filename).name}:{last.lineno}"
        return Check(subject, f"{type(error).__name__} at {place}: {error}", False)
    return Check(subject, finding, bool(passed))
