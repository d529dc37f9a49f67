"""`pulumi destroy` through the Automation API, in a process that can be given a deadline."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from datetime import datetime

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
    env = stack.environment()
    env["PATH"] = f"{find_pulumi().parent}{os.pathsep}{env.get('PATH', '')}"
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, stack.name],
        cwd=stack.project.root,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            _end(process.pid)
            raise DeployError(f"`pulumi destroy` did not finish in {timeout:.0f} s.") from None
    if process.returncode != 0:
        raise DeployError(f"`pulumi destroy` failed:\n{tail(output, 8)}")


def locks_are_stale(message: str, now: float) -> bool:
    """Whether Pulumi's complaint names locks, and each is very old or of a dead process here."""
    locks = _LOCK.findall(message)
    return bool(locks) and all(
        (host == socket.gethostname() and not psutil.pid_exists(int(pid)))
        or now - datetime.fromisoformat(since).timestamp() > _STALE_SECONDS
        for host, pid, since in locks
    )


def _end(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        family = [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    end(member)
            _, family = psutil.wait_procs(family, timeout=_GRACE_SECONDS)


def _main(name: str) -> None:
    from pulumi import automation

    class Workspace(automation.LocalWorkspace):
        def select_stack(self, stack_name: str) -> None:
            """Leave the user's selection alone. Each command names its stack anyway."""

    stack = automation.Stack.select(name, Workspace(work_dir="."))
    try:
        try:
            stack.destroy(color="never", show_secrets=False)
        except automation.CommandError as error:
            if not locks_are_stale(str(error), time.time()):
                raise
            stack.cancel()
            stack.destroy(color="never", show_secrets=False)
    except automation.CommandError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main(sys.argv[1])
