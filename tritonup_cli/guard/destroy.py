"""`pulumi destroy`, with a deadline and past a stale lock."""

import os
import re
import socket
import subprocess
import time
from contextlib import suppress
from datetime import datetime
from functools import partial

import psutil

from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.stack import Stack
from tritonup.stack.pulumi_cli import find_pulumi

_LOCK = re.compile(r"created by \S*@(\S+) \(pid (\d+)\) at (\S+)")
# Longer than any `up`, whose slowest step has an hour.
_STALE_SECONDS = 6 * 3600
_GRACE_SECONDS = 30


def destroy(stack: Stack, timeout: float) -> None:
    """Destroy the stack, after breaking a lock that no live `pulumi` can hold."""
    run = partial(_failure_of, stack, time.monotonic() + timeout)
    try:
        failure = run("destroy", "--skip-preview")
        if locks_are_stale(failure, time.time()):
            failure = run("cancel") or run("destroy", "--skip-preview")
    except subprocess.TimeoutExpired:
        raise DeployError(f"`pulumi destroy` did not finish in {timeout:.0f} s.") from None
    if failure:
        raise DeployError(f"`pulumi destroy` failed:\n{tail(failure, 8)}")


def locks_are_stale(message: str, now: float) -> bool:
    """Whether Pulumi's complaint names locks, and each is very old or of a dead process here."""
    locks = _LOCK.findall(message)
    return bool(locks) and all(
        (host == socket.gethostname() and not psutil.pid_exists(int(pid)))
        or now - datetime.fromisoformat(since).timestamp() > _STALE_SECONDS
        for host, pid, since in locks
    )


def _failure_of(stack: Stack, deadline: float, *arguments: str) -> str:
    """What Pulumi printed if it failed, and nothing if it succeeded."""
    pulumi, env = find_pulumi(), stack.environment()
    env["PATH"] = f"{pulumi.parent}{os.pathsep}{env.get('PATH', '')}"
    with subprocess.Popen(
        [pulumi, *arguments, "--stack", stack.name, "--yes", "--non-interactive", "--color=never"],
        cwd=stack.project.root,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        try:
            output, _ = process.communicate(timeout=deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            _end(process.pid)
            raise
    return (output or f"exit status {process.returncode}") if process.returncode else ""


def _end(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        family = [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    end(member)
            _, family = psutil.wait_procs(family, timeout=_GRACE_SECONDS)
