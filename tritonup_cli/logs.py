"""`tritonup logs`: read a deployment's log."""

import sys
from functools import partial
from typing import Annotated

import typer

from tritonup.errors import UnsupportedError
from tritonup.ops.running import LogSource, Running
from tritonup.ops.scrub import Scrubber
from tritonup.stack import Stack, secrets
from tritonup.targets import TARGETS, Feature
from tritonup_cli.ops.interrupt import until_stopped
from tritonup_cli.options import StackOption

_NEEDS = {
    LogSource.GATEWAY: Feature.GATEWAY,
    LogSource.GUARD: Feature.GUARD,
    LogSource.OPENAI: Feature.OPENAI,
}


def logs(
    stack: StackOption = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing new lines, until Ctrl-C.")
    ] = False,
    lines: Annotated[
        int, typer.Option("--lines", "-n", min=0, max=100_000, help="How many of the last lines.")
    ] = 100,
    source: Annotated[
        LogSource,
        typer.Option(
            help="Triton and its models, a host's nginx, the cost guard, the OpenAI front, or a "
            "front door's wakes."
        ),
    ] = LogSource.TRITON,
) -> None:
    """Print a deployment's log: the host's journal, CloudWatch's, the pods' or the local file.

    Secret `env` values are hidden, and no terminal escape passes.
    """
    running, say = Running.of(Stack.find(stack)), partial(typer.echo, err=True)
    running.require_feature(_NEEDS.get(source))
    cloud = TARGETS[running.target].cloud
    if source == LogSource.DOOR and not (cloud and cloud.rentals):
        raise UnsupportedError(f"The `{running.target}` target has no front door.")
    scrubber = Scrubber(secrets.secret_values(running.stack, secrets.server_inputs(running.stack)))
    with until_stopped():
        empty = True
        for entry in running.logs(source, lines=lines, follow=follow, report=say):
            text, empty = "\n".join(scrubber.lines(entry)) + "\n", False
            sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
            sys.stdout.buffer.flush()
        if empty and lines:
            say("The log is empty.")
