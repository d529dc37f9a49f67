"""What the commands do with a deployment's pods, through the cluster's API server."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

from tritonup.client import Client, connect_directly
from tritonup.errors import UnreachableError
from tritonup.ops.report import DeploymentStatus, Health
from tritonup.ops.running import LogSource, Running
from tritonup.ops.server import ServerAddress
from tritonup.progress import OnProgress
from tritonup.state import StackState
from tritonup.targets import Outputs
from tritonup.targets.kubernetes.api import ClusterError
from tritonup.targets.kubernetes.forward import Chooser, forwarded, local_outputs
from tritonup.targets.kubernetes.logs import log_lines
from tritonup.targets.kubernetes.monitoring import scrape_job
from tritonup.targets.kubernetes.site import ClusterDeployment
from tritonup.targets.kubernetes.status import Observer


def connect(outputs: Outputs) -> Client:
    return connect_directly(local_outputs(outputs))


class ClusterRunning(Running):
    _observer: Observer | None = None

    def site(self: Running) -> ClusterDeployment:
        self.require("kubeContext")
        return ClusterDeployment.of(self.outputs)

    def outputs_of_failed_up(self, state: StackState) -> Outputs:
        """It has left pods that are in no output, and their log is wanted."""
        outputs = (one.get("outputs", {}) for one in state.resources)
        return next((one for one in outputs if "landmarks" in one), {})

    def observe(self, status: DeploymentStatus, interval: float) -> None:
        if not self.outputs.get("kubeContext"):
            return super().observe(status, interval)
        try:
            self._observer = self._observer or Observer(self.site(), interval)
            self._observer.observe(status)
        except (ClusterError, UnreachableError) as error:
            status.health = Health.UNREACHABLE
            status.notes.append(str(error))
        if not status.address:
            status.health = Health.NOT_DEPLOYED
            status.notes.append("No `pulumi up` has finished. `pulumi destroy` ends its pods.")

    def logs(
        self, source: LogSource, *, lines: int, follow: bool, report: OnProgress
    ) -> Iterator[str]:
        front = source == LogSource.OPENAI
        return log_lines(self.site(), lines=lines, follow=follow, report=report, front=front)

    def reach(self, *, wait: float = 0) -> AbstractContextManager[ServerAddress]:
        self.require("httpUrl")
        return forwarded(site := self.site(), Chooser(site))

    def outputs_to_measure(self, report: OnProgress) -> Outputs:
        self.require("httpUrl")
        report("Measuring one pod, through the cluster's API server, which adds to the latency.")
        return local_outputs(self.outputs, sticky=True)

    def scrape_job(self, label: str) -> str:
        return scrape_job(self.outputs, label)
