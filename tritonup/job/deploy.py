"""A job's `pulumi up`, past what a dead job has left in Pulumi."""

import json
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from textwrap import dedent
from typing import Any

import psutil
from filelock import Timeout

from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.job.server import JobServer
from tritonup.stack import operations

_MESSAGE = "tritonup run"
_UP_SECONDS = 4 * 3600
_PROGRESS = re.compile(
    r"pulumi:pulumi:Stack \S+ (?:running|creating \(\S+\)) (?!error: |\d+ (?:mess|warn|err))(\S.*)"
)
_CAUSE = re.compile(r"^Diagnostics:$.*?^( +error: .*?)^\S", re.MULTILINE | re.DOTALL)
_NOISE = re.compile(
    r"^(error: (update failed|an unhandled error occurred: program exited.*)|\s*\S+:\S+ \(.*\):)$"
    r"|^error: (Exception calling application: )?",
    re.MULTILINE,
)


def job_of(operation: Mapping[str, Any]) -> str | None:
    """The id of the job that made this entry of a stack's history."""
    message = str(operation.get("message"))
    return message.rpartition(" ")[2] if message.startswith(f"{_MESSAGE} ") else None


def try_up(server: JobServer, tick: Callable[[], None]) -> str:
    """Deploy the stack. Returns who holds it if it is in use, and else nothing."""
    try:
        with server.roster.deploying.acquire(blocking=False):
            failure = _up(server, tick)
    except Timeout:
        return "Another job is deploying it."
    if failure and not operations.is_locked(failure):
        cause = cause_in(failure)
        raise DeployError(
            f"`pulumi up` failed. {cause}\nAll of its output is in {server.roster.log}."
        )
    return failure and cause_in(failure)


def _up(server: JobServer, tick: Callable[[], None]) -> str:
    stack, variables = server.stack, server.deploy_variables()
    if stack.settings().on_this_computer:  # Else Pulumi first downloads the clouds' plugins.
        variables |= {"PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true"}
    shown: set[str] = set()

    def show(line: str) -> None:
        if (progress := _PROGRESS.search(line)) and progress[1] not in shown:
            shown.add(progress[1])
            server.report(progress[1])

    run = partial(
        operations.failure_of,
        stack,
        timeout=_UP_SECONDS,
        variables=variables,
        log=server.roster.log,
        on_line=show,
        tick=tick,
    )
    message = f"{_MESSAGE} {server.roster.job_id}"
    quietly = ("--skip-preview", "--suppress-outputs", "--suppress-progress", "--message", message)

    def up() -> str:
        state = json.loads(stack.pulumi("stack", "export", doing="read the stack's state"))
        # The program finds what such an operation made, but Pulumi never drops the note of it.
        pending = (state.get("deployment") or {}).get("pending_operations")
        failure = run("refresh", "--clear-pending-creates", *quietly) if pending else ""
        return failure or run("up", *quietly)

    failure = up()
    if operations.is_locked(failure) and _holder_is_dead(server, failure):
        server.report("Clearing the lock of a `pulumi` that has died")
        failure = run("cancel") or up()
    return failure


def _holder_is_dead(server: JobServer, complaint: str) -> bool:
    abandoned_before = server.abandoned_before()
    if operations.locks_are_stale(complaint, time.time(), abandoned_before):
        return True
    # Pulumi Cloud names no holder, but its history has the update that is under way.
    last = next(iter(operations.history(server.stack, 1)), {})
    job_id = job_of(last) if last.get("result") == "in-progress" else None
    if job_id is None or _pulumi_runs_for(job_id):
        return False
    began = datetime.fromisoformat(last["startTime"]).timestamp()
    return server.roster.others().get(job_id) is False or began < abandoned_before


def _pulumi_runs_for(job_id: str) -> bool:
    """A job's `pulumi` outlives a `kill -9` of the job."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if f"{_MESSAGE} {job_id}" in process.cmdline():
                return True
    return False


def cause_in(output: str) -> str:
    """The errors among all that a failed `pulumi` printed."""
    found = _CAUSE.search(f"{output}\nend")
    lines = (re.sub("^    ", "", line) for line in found[1].splitlines()) if found else ()
    cause = _NOISE.sub("", "\n".join(lines) or dedent(tail(output, 8)))
    return "\n".join(dict.fromkeys(filter(str.strip, cause.splitlines())))
