"""Observe a deployment again and again, on any target."""

import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from tritonup.errors import TritonupError, UnreachableError
from tritonup.guard import droplets
from tritonup.guard.digitalocean import Api
from tritonup.guard.servers import DropletServer
from tritonup.kubernetes.api import ApiError
from tritonup.ops import triton_status
from tritonup.ops.figures import Reading
from tritonup.ops.report import Health, Model, Report, Spend
from tritonup.ops.server import Reader, reading
from tritonup_cli.guard import clouds
from tritonup_cli.guard.stacks import GuardedStack
from tritonup_cli.ops import endpoint_status
from tritonup_cli.ops.deployment import Deployment
from tritonup_cli.stack import Stack

if TYPE_CHECKING:
    from tritonup.kubernetes.status import Observer

# Pulumi and the clouds' APIs are slow, limit their calls, and change seldom.
_SLOW_SECONDS = 30
_API_PATIENCE_SECONDS = 5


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
            report.spend, note = self._seldom("stray", lambda: _unfinished(deployment))
            report.notes.append(note)
        elif deployment.target == "sagemaker":
            report = self._seldom("endpoint", lambda: endpoint_status.observe(deployment, report))
        else:
            try:
                self._ask_triton(report)
            except UnreachableError as error:
                self._disconnect()
                report.health = Health.DOWN if report.target == "local" else Health.UNREACHABLE
                report.notes.append(str(error))
            if deployment.target == "digitalocean" and report.spend is None:
                self._ask_digitalocean(report)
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
        if report.target == "digitalocean":
            report.spend = triton_status.guard_spend(self._reader, report)
        elif report.target == "local":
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
        """The API knows the spend of a droplet whose guard does not say, and whether it is gone."""
        gone, report.spend, note = self._seldom("droplet", lambda: _droplet(self._deployment))
        if gone and report.health == Health.UNREACHABLE:
            report.health, report.notes = Health.GONE, [note]
        elif note and not gone:
            report.notes.append(note)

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


def _unfinished(deployment: Deployment) -> tuple[Spend | None, str]:
    """A first `up` that failed, or still runs, has rented a server that is in no output."""
    stack, now = GuardedStack(deployment.stack), time.time()
    nothing = "The stack serves nothing. Run `pulumi up`."
    # A state without resources has rented nothing, and needs no credentials to say so.
    if stack.cloud is None or '"urn"' not in (stack.state or ""):
        return None, nothing
    try:
        for server in clouds.survey_one(stack).servers[-1:]:
            if seen := server.observe(now):
                return Spend.observed(seen, now), (
                    f"No `pulumi up` has finished, but the {server.name} bills. "
                    "`pulumi up` goes on with it, and `pulumi destroy` ends it."
                )
    except TritonupError as error:
        return None, f"{nothing} Whether a server bills is unknown. {error}"
    return None, nothing


def _droplet(deployment: Deployment) -> tuple[bool, Spend | None, str]:
    """Whether it is gone, its spend, and a note."""
    outputs, stack, now = deployment.outputs, GuardedStack(deployment.stack), time.time()
    try:
        account = (stack.config(f"digitalocean:{key}") for key in ("token", "apiEndpoint"))
        api = Api.from_environment(*account, patience=_API_PATIENCE_SECONDS)
        droplet = droplets.read(api, int(outputs["dropletId"]), outputs["deploymentId"])
        seen = droplet and DropletServer(api, droplet).observe(now)
    except TritonupError as error:
        return False, None, f"The spend is unknown. {error}"
    if not seen:
        gone = f"DigitalOcean has no droplet {outputs['dropletId']}."
        return True, None, f"{gone} `tritonup cost` says why, and `pulumi up` rents another."
    off = "The droplet is off. It still bills, and cannot delete itself: run `tritonup reap`."
    return False, Spend.observed(seen, now), off if seen.status == "off" else ""
