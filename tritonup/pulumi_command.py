"""Run a short Pulumi command, even while an update is saving the stack's state."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from tritonup.commands import run
from tritonup.errors import DeployError
from tritonup.retry import attempts

# A `file://` backend rewrites the state's `.attrs` file in place, so a reader can find it empty.
_BEING_SAVED = re.compile(r"failed to load checkpoint: .*\bEOF\b")


def run_pulumi(
    command: Sequence[str | Path],
    *,
    doing: str,
    timeout: float,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> str:
    """As `run`. A command that could not load the state has done nothing, so it may be repeated."""
    once = partial(run, command, doing=doing, timeout=timeout, env=env, cwd=cwd)
    try:
        return once()  # Outside the loop, whose library is slow to import.
    except DeployError as error:
        if not _met_a_save(error):
            raise
    for attempt in attempts(_met_a_save, seconds=timeout, most=4, pause=0.1):
        with attempt:
            output = once()
    return output


def _met_a_save(error: BaseException) -> bool:
    return isinstance(error, DeployError) and _BEING_SAVED.search(str(error)) is not None
