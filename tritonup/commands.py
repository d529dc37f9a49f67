"""Run a program on this computer, with a deadline and a readable failure."""

import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tritonup.errors import DeployError

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+@")


def tail(text: str, lines: int = 20) -> str:
    """The end of a program's output, indented for use in a message."""
    said = text.strip().splitlines()
    return "\n".join(f"  {line}" for line in ["[...]"] * (len(said) > lines) + said[-lines:])


def run(
    command: Sequence[str | Path],
    *,
    doing: str,
    timeout: float,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> str:
    """Return the command's standard output. `doing` completes "Could not …"."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env=env,
            cwd=cwd,
        )
    except subprocess.TimeoutExpired:
        cause = f"did not finish in {timeout:.0f} s."
    except OSError as error:
        cause = f"did not start: {error.strerror}."
    else:
        if done.returncode == 0:
            return done.stdout
        cause = f"exited with {done.returncode}:\n{tail(done.stdout + done.stderr)}"
    message = f"Could not {doing}. `{shlex.join(words)}` {cause}"
    raise DeployError(_URL_CREDENTIALS.sub("***@", message))
