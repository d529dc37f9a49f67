"""Observe a deployment again and again."""

import time
from collections.abc import Generator
from contextlib import suppress

from tritonup.client import served_models
from tritonup.errors import TritonupError
from tritonup.ops.report import DeploymentStatus, Health, ModelStatus
from tritonup.ops.running import SLOW_SECONDS, Running
from tritonup.stack import Stack
from tritonup_cli.ops.bill import add_bill


def reports(stack: Stack, interval: float) -> Generator[DeploymentStatus, None, None]:
    """A report for each `interval`, which is also the window of its rates."""
    running, read = Running.of(stack), time.monotonic()
    try:
        while True:
            status = _outline(running)
            running.observe(status, interval)
            add_bill(running, status)
            yield status
            time.sleep(interval)
            if time.monotonic() - read > SLOW_SECONDS:  # A `pulumi up` may have run meanwhile.
                with suppress(TritonupError):
                    if (fresh := Running.of(stack)) != running:
                        running.close()
                        running = fresh
                read = time.monotonic()
    finally:
        running.close()


def _outline(running: Running) -> DeploymentStatus:
    outputs = running.outputs
    engines = outputs.get("engines") or {}
    return DeploymentStatus(
        stack=running.stack.name,
        target=running.target,
        health=Health.UNREACHABLE,
        release=outputs.get("release"),
        address=running.address,
        models=[ModelStatus(name, engines.get(name)) for name in served_models(outputs)],
    )
