"""`tritonup logs`: read a deployment's log."""

import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from provisioning import journal, layout
from provisioning.connection import Access
from tritonup.errors import TritonupError
from tritonup.ops import cloudwatch, log_file
from tritonup.ops.scrub import Scrubber
from tritonup_cli.hosts import access_of
from tritonup_cli.ops import secrets
from tritonup_cli.ops.deployment import Deployment
from tritonup_cli.ops.endpoint_status import account_of
from tritonup_cli.ops.interrupt import until_stopped
from tritonup_cli.stack import Stack, StackOption


class Source(StrEnum):
    TRITON = "triton"
    GATEWAY = "gateway"
    GUARD = "guard"


_TARGETS_WITH = {
    Source.TRITON: ("local", "digitalocean", "ssh", "sagemaker", "kubernetes"),
    Source.GATEWAY: ("digitalocean", "ssh"),
    Source.GUARD: ("digitalocean", "sagemaker"),
}
_GUARD_UNIT = "tritonup-guard.service"
_MATCHES = {
    Source.TRITON: ["--unit", layout.TRITON_UNIT],
    Source.GATEWAY: ["--unit", layout.GATEWAY_UNIT],
    # Of systemd's lines only the warnings, since it announces a run every 15 seconds.
    Source.GUARD: [f"_SYSTEMD_UNIT={_GUARD_UNIT}", "+", f"UNIT={_GUARD_UNIT}", "PRIORITY=4"],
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
        Source, typer.Option(help="Triton and its models, a host's nginx, or the cost guard.")
    ] = Source.TRITON,
) -> None:
    """Print a deployment's log: the host's journal, CloudWatch's, the pods' or the local file.

    Secret `env` values are hidden, and no terminal escape passes.
    """
    deployment = Deployment.of(Stack.find(stack))
    if deployment.target not in _TARGETS_WITH[source]:
        deployment.stack.settings()  # Raises for a target that is none.
        raise TritonupError(
            f"The `{deployment.target}` target has no {source}. "
            f"Only {' and '.join(_TARGETS_WITH[source])} have one."
        )
    inputs = secrets.server_inputs(deployment.stack)
    scrubber = Scrubber(secrets.secret_values(deployment.stack, inputs))
    with until_stopped():
        empty = True
        for entry in _entries(deployment, inputs, source, lines, follow):
            text, empty = "\n".join(scrubber.lines(entry)) + "\n", False
            sys.stdout.buffer.write(text.encode(sys.stdout.encoding, "backslashreplace"))
            sys.stdout.buffer.flush()
        if empty and lines:
            _say("The log is empty.")


def _entries(
    deployment: Deployment, inputs: list[dict[str, Any]], source: Source, lines: int, follow: bool
) -> Iterator[str]:
    if deployment.target == "local":
        return log_file.log_lines(Path(deployment.require("logFile")), lines=lines, follow=follow)
    if deployment.target == "sagemaker":
        group = deployment.require("logGroup")
        if source == Source.GUARD:
            group = f"/aws/lambda/{deployment.require('endpointName')}-guard"
        return cloudwatch.log_lines(account_of(deployment), group, lines=lines, follow=follow)
    if deployment.target == "kubernetes":
        from tritonup.kubernetes.logs import log_lines

        return log_lines(deployment.site(), lines=lines, follow=follow, report=_say)
    access = _access(deployment, inputs)
    return journal.log_lines(access, _MATCHES[source], lines=lines, follow=follow, report=_say)


def _access(deployment: Deployment, inputs: list[dict[str, Any]]) -> Access:
    """A droplet whose first `up` failed is in no output, and its log is the one most wanted."""
    if deployment.target == "digitalocean" and not deployment.outputs.get("sshPrivateKey"):
        for one in inputs:
            if isinstance(one.get("access"), dict):
                return Access.from_props(one["access"])
    return access_of(deployment.stack, deployment.outputs)


def _say(text: str) -> None:
    typer.echo(text, err=True)
