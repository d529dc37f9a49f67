"""The Pulumi commands that change a stack: with a deadline, and past a stale lock."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO, Any

import psutil

from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.progress import OnProgress, silent
from tritonup.stack import Stack, private_backend
from tritonup.stack.pulumi_cli import find_pulumi

_LOCK = re.compile(r"created by \S*@(\S+) \(pid (\d+)\) at (\S+)")
# The second is what Pulumi Cloud says, which names no holder.
_LOCKED = re.compile("stack is currently locked|Another update is currently in progress")
# Longer than any `up`, whose slowest step has an hour.
_STALE_SECONDS = 6 * 3600
_GRACE_SECONDS = 20
_TICK_SECONDS = 0.2
_LOADS_CONFIG = ("up", "refresh", "destroy")


def destroy(stack: Stack, timeout: float) -> None:
    """Destroy the stack, after breaking a lock that no live `pulumi` can hold."""
    run = partial(failure_of, stack, timeout=timeout)
    failure = run("destroy", "--skip-preview")
    if locks_are_stale(failure, time.time()):
        failure = run("cancel") or run("destroy", "--skip-preview")
    if failure:
        raise DeployError(f"`pulumi destroy` failed:\n{tail(failure, 8)}")


def is_locked(message: str) -> bool:
    """Whether Pulumi failed because another operation has the stack."""
    return _LOCKED.search(message) is not None


def locks_are_stale(message: str, now: float, abandoned_before: float = 0) -> bool:
    """Whether Pulumi's complaint names locks, and each is very old or of a dead process here.

    Another computer's lock is also stale if it was taken before `abandoned_before`.
    """

    def is_stale(host: str, pid: str, when: str) -> bool:
        since = datetime.fromisoformat(when).timestamp()
        here = host == socket.gethostname()
        dead = not _runs_since(int(pid), since) if here else since < abandoned_before
        return dead or now - since > _STALE_SECONDS

    locks = _LOCK.findall(message)
    return bool(locks) and all(is_stale(*lock) for lock in locks)


def history(stack: Stack, most: int) -> list[dict[str, Any]]:
    """The stack's operations, newest first, each with its `kind`, `message`, `result` and times."""
    arguments = ("stack", "history", "--json", "--page-size", str(most))
    return list(json.loads(stack.pulumi(*arguments, doing="read the stack's history")) or ())


def failure_of(
    stack: Stack,
    *arguments: str,
    timeout: float,
    variables: Mapping[str, str] | None = None,
    log: Path | None = None,
    on_line: OnProgress = silent,
    tick: Callable[[], None] = lambda: None,
) -> str:
    """What Pulumi printed if it failed, and nothing if it succeeded. `tick` may raise to stop it.

    Pulumi has a session of its own and writes to a file, so neither a Ctrl-C nor a closed terminal
    reaches it, and it finishes its work even if this process is killed.
    """
    pulumi, env = find_pulumi(), stack.environment() | dict(variables or {})
    env["PATH"] = f"{pulumi.parent}{os.pathsep}{env.get('PATH', os.defpath)}"
    options = ["--stack", stack.name, "--yes", "--non-interactive", "--color=never"]
    if arguments[0] in _LOADS_CONFIG and private_backend.is_in(env, stack.project):
        options += ["--config-file", str(private_backend.config_file(stack.project, stack.name))]
    deadline = time.monotonic() + timeout
    with log.open("a+b") if log else tempfile.TemporaryFile("a+b") as output:
        lines = _Lines(output, on_line)
        process = subprocess.Popen(
            [pulumi, *arguments, *options],
            cwd=stack.project.root,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            while process.poll() is None:
                if time.monotonic() > deadline:
                    raise DeployError(f"`pulumi {arguments[0]}` did not finish in {timeout:.0f} s.")
                lines.read()
                tick()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK_SECONDS)
        finally:
            if process.poll() is None:
                _end(process)
        printed = lines.read()
    return (printed or f"exit status {process.returncode}") if process.returncode else ""


class _Lines:
    """What another process adds to a file. It shares the file's position, so this moves none."""

    def __init__(self, file: IO[bytes], on_line: OnProgress) -> None:
        self._file, self._on_line = file.fileno(), on_line
        self._start, self._content = os.fstat(self._file).st_size, b""

    def read(self) -> str:
        """Pass on the new whole lines, and return all so far."""
        told = self._content.count(b"\n")
        while more := os.pread(self._file, 1 << 16, self._start + len(self._content)):
            self._content += more
        text = self._content.decode(errors="replace")
        for line in text.split("\n")[told:-1]:
            self._on_line(line)
        return text


def _runs_since(pid: int, when: float) -> bool:
    """After a reboot, a younger process may have the id. The minute is for a corrected clock."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < when + 60
    return False


def _end(process: subprocess.Popen[bytes]) -> None:
    """At the first interrupt Pulumi starts nothing new, and at the second it saves and leaves."""
    family = []
    for patience in (_GRACE_SECONDS, _GRACE_SECONDS / 4):
        with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
            if process.poll() is None:
                family += psutil.Process(process.pid).children(recursive=True)
                process.send_signal(signal.SIGINT)
                process.wait(patience)
    process.kill()
    process.wait()
    # A provider that outlived it could still rent a server.
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
