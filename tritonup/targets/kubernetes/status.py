"""Fill in a report from a deployment's pods, whose counters add up."""

import time
from contextlib import suppress

from tritonup.errors import UnreachableError
from tritonup.ops import triton_status
from tritonup.ops.figures import Reading
from tritonup.ops.report import DeploymentStatus, Health, Pod
from tritonup.ops.server import reading
from tritonup.targets.kubernetes import pods
from tritonup.targets.kubernetes.api import ClusterError, Json, name_of
from tritonup.targets.kubernetes.forward import forwarded
from tritonup.targets.kubernetes.manifests import RELEASE, TRITON
from tritonup.targets.kubernetes.site import ClusterDeployment


class Observer:
    """Rates are over the time since the last report, or else over `interval`."""

    def __init__(self, site: ClusterDeployment, interval: float) -> None:
        self._site, self._interval = site, interval
        self._before: tuple[float, dict[str, str]] | None = None

    def observe(self, report: DeploymentStatus) -> None:
        if not (deployment := self._site.deployment()):
            report.health = Health.GONE
            report.notes.append(
                f"The namespace `{self._site.cluster.namespace}` has no Deployment "
                f"`{self._site.name}`. `pulumi up` makes it again."
            )
            return
        found, wanted = self._site.pods(), deployment["spec"]["replicas"]
        report.pods = list(map(_described, found))
        if ready := list(filter(pods.serves, found)):
            with forwarded(self._site, ready[0]) as server, reading(server) as reader:
                triton_status.observe(reader, report, None)
            self._add_up(ready, report)
        if not ready or len(ready) < wanted:
            report.health = Health.DEGRADED if ready else Health.DOWN
            report.notes.append(f"{len(ready)} of {wanted} pods are ready. See `tritonup logs`.")
        for condition in deployment.get("status", {}).get("conditions", ()):
            if condition["type"] == "ReplicaFailure":
                report.notes.append(f"The cluster refuses a pod: {condition.get('message')}.")
        self._ask_autoscaler(report)

    def _add_up(self, ready: list[Json], report: DeploymentStatus) -> None:
        if self._before is None:
            self._before = self._scrape(ready)
            time.sleep(self._interval)
        (then, olds), (now, news) = self._before, self._scrape(ready)
        self._before = now, news
        # A pod that came or went meanwhile adds nothing to the rates.
        before = Reading.parse("\n".join(olds.get(pod, text) for pod, text in news.items()), then)
        total = Reading.parse("\n".join(news.values()), now)
        report.models = [triton_status.with_traffic(m, total, before) for m in report.models]
        report.gpus, report.window_seconds = list(total.gpus), round(now - then, 2)

    def _scrape(self, ready: list[Json]) -> tuple[float, dict[str, str]]:
        started, texts = time.monotonic(), {}
        for pod in ready:
            with (
                suppress(ClusterError, UnreachableError),
                forwarded(self._site, pod) as server,
                reading(server) as reader,
            ):
                if (answer := reader.get(server.metrics_url)).ok:
                    texts[f"{name_of(pod)}/{_restarts(pod)}"] = answer.text
        return started, texts

    def _ask_autoscaler(self, report: DeploymentStatus) -> None:
        scaler = self._site.cluster.get(f"horizontalpodautoscalers/{self._site.name}") or {}
        for condition in scaler.get("status", {}).get("conditions", ()):
            if (condition["type"], condition["status"]) == ("ScalingActive", "False"):
                report.notes.append(f"The autoscaler is not working: {condition.get('message')}.")


def _described(pod: Json) -> Pod:
    state, release = pods.state_of(pod), pod["metadata"]["annotations"].get(RELEASE)
    node = pod["spec"].get("nodeName")
    return Pod(name_of(pod), state.ready, state.words, release, node, _restarts(pod))


def _restarts(pod: Json) -> int:
    return sum(one["restartCount"] for one in pods.containers(pod) if one["name"] == TRITON)
