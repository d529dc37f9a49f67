"""Observe a deployment again and again, on any target."""

import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from tritonup.errors import TritonupError, UnreachableError
from tritonup.kubernetes.api import ApiError
from tritonup.ops import triton_status
from tritonup.ops.figures import Reading
from tritonup.ops.report import Health, Model, Report
from tritonup.ops.server import Reader, reading
from tritonup_cli.ops import bill, endpoint_status
from tritonup_cli.ops.deployment import Deployment
from tritonup_cli.stack import Stack

if TYPE_CHECKING:
    from tritonup.kubernetes.status import Observer

# Pulumi and the clouds' APIs are slow, limit their calls, and change seldom.
_SLOW_SECONDS = 30


def reports(stack: Stack, interval: float) -> Generator[Report, None, None]:
    """A report for each `interval`, which is also the window of its rates."""
    with ExitStack() as held:
        watcher = _Watcher(Deployment.of(stack), interval, held)
        while True:
            yield watcher.report()
            time.sleep(interval)


class _Watcher:
    def __init__(self, deployment: Deployment, interval: float, held: ExitStack) -> None:
        self._deployment, self._interval, self._held = deployment, interval, held
        self._reader: Reader | None = None
        self._observer: Observer | None = None
        self._before: Reading | None = None
        self._slow: dict[str, Any] = {}
        self._refreshed = time.monotonic()

    def report(self) -> Report:
        if time.monotonic() - self._refreshed > _SLOW_SECONDS:
            self._refresh()
        deployment, report = self._deployment, self._outline()
        if deployment.outputs.get("kubeContext"):
            self._ask_cluster(report)
        elif not report.address:
            report.health = Health.NOT_DEPLOYED
            self._seldom("stray", lambda: bill.of_unfinished(deployment)).add_to(report)
        elif deployment.target == "sagemaker":
            report = self._seldom("endpoint", lambda: endpoint_status.observe(deployment, report))
        else:
            try:
                self._ask_triton(report)
            except UnreachableError as error:
                self._disconnect()
                report.health = Health.DOWN if report.target == "local" else Health.UNREACHABLE
                report.notes.append(str(error))
            if deployment.target == "digitalocean":
                self._ask_digitalocean(report)
        if report.address and deployment.target not in ("digitalocean", "sagemaker"):
            self._seldom("former", lambda: bill.of_former_target(deployment)).add_to(report)
        return report

    def _outline(self) -> Report:
        outputs = self._deployment.outputs
        engines = outputs.get("engines") or {}
        names = dict.fromkeys([*(outputs.get("models") or ()), *engines])
        return Report(
            stack=self._deployment.stack.name,
            target=self._deployment.target,
            health=Health.UNREACHABLE,
            release=outputs.get("release"),
            address=outputs.get("httpUrl") or outputs.get("endpointName"),
            models=[Model(name, engines.get(name)) for name in sorted(names)],
        )

    def _ask_triton(self, report: Report) -> None:
        if self._reader is None:
            server = self._held.enter_context(self._deployment.reach())
            self._reader = self._held.enter_context(reading(server))
            if before := triton_status.read_counters(self._reader):
                time.sleep(self._interval)
            self._before = before
        self._before = triton_status.observe(self._reader, report, self._before)
        if report.target == "local":
            dead = _dead_locally(self._deployment)
            triton_status.note_dead(report, dead, "`pulumi up` restarts Triton.")

    def _ask_cluster(self, report: Report) -> None:
        from tritonup.kubernetes.status import Observer  # aiohttp is slow to import.

        try:
            self._observer = self._observer or Observer(self._deployment.site(), self._interval)
            self._observer.observe(report)
        except (ApiError, UnreachableError) as error:
            report.health = Health.UNREACHABLE
            report.notes.append(str(error))
        if not report.address:
            report.health = Health.NOT_DEPLOYED
            report.notes.append("No `pulumi up` has finished. `pulumi destroy` ends its pods.")

    def _ask_digitalocean(self, report: Report) -> None:
        known: bill.Bill = self._seldom("droplet", lambda: bill.of_droplet(self._deployment))
        if known.gone and report.health == Health.UNREACHABLE:
            report.health, report.notes = Health.GONE, []
        if not known.gone and known.spend is None and self._reader:
            # Without a token, the droplet's own guard still tells the spend.
            offset = known.guard.clock_offset if known.guard else 0
            with suppress(UnreachableError):
                spend = triton_status.guard_spend(self._reader, replace(report, notes=[]), offset)
                known = known.with_spend(spend) if spend else known
        known.add_to(report)

    def _seldom(self, name: str, ask: Callable[[], Any]) -> Any:
        if name not in self._slow:
            self._slow[name] = ask()
        return self._slow[name]

    def _refresh(self) -> None:
        """Follow a `pulumi up` or `destroy` that ran meanwhile."""
        with suppress(TritonupError):
            if (fresh := Deployment.of(self._deployment.stack)) != self._deployment:
                self._deployment = fresh
                self._disconnect()
        self._slow, self._refreshed = {}, time.monotonic()

    def _disconnect(self) -> None:
        self._held.close()
        self._reader = self._observer = None


def _dead_locally(deployment: Deployment) -> list[str]:
    from tritonup.local.server import LocalServer  # gRPC is slow to import.

    server = LocalServer(Path(deployment.require("logFile")).parent.name)
    return server.dead_models(urlsplit(deployment.require("httpUrl")).port or 80)
