"""Where a deployment is in a cluster, and which objects are its own."""

import hashlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from tritonup.errors import DeployError, SettingsError
from tritonup.progress import OnProgress
from tritonup.targets.kubernetes import LONGEST_NAME
from tritonup.targets.kubernetes.api import Cluster, Json, ignoring, name_of

OWNER = "tritonup/deployment"
ROLE = "app.kubernetes.io/component"
SERVER, TRIAL = "server", "trial"
# What makes pods comes before them.
_KINDS = (
    *("horizontalpodautoscalers", "deployments", "replicasets", "pods"),
    *("services", "poddisruptionbudgets", "secrets", "configmaps"),
)
_NAMED_KINDS = ("deployments", "services", "poddisruptionbudgets", "horizontalpodautoscalers")
_SWEEP_SECONDS = 300


@dataclass(frozen=True)
class ClusterDeployment:
    """Every object of the deployment has `id` in its label `OWNER`."""

    cluster: Cluster
    name: str
    id: str

    @classmethod
    def of(cls, outputs: Mapping[str, Any]) -> Self:
        """From a stack's outputs, or a resource's properties of the same names."""
        cluster = Cluster(outputs["kubeContext"], outputs["namespace"])
        return cls(cluster, outputs["serviceName"], outputs["deploymentId"])

    def deployment(self) -> Json | None:
        found = self.cluster.get(f"deployments/{self.name}")
        return found if found and self._owns(found) else None

    def pods(self) -> list[Json]:
        """Those of the Deployment, also while they end."""
        return self.cluster.list("pods", {OWNER: self.id, ROLE: SERVER})

    def require_free(self) -> None:
        """An apply would take over what has the name, and `destroy` would then delete it."""
        for kind in _NAMED_KINDS:
            if (found := self.cluster.get(f"{kind}/{self.name}")) and not self._owns(found):
                raise SettingsError(
                    f"The namespace `{self.cluster.namespace}` has a {found['kind']} "
                    f"`{self.name}` that is not this stack's. Delete it if it is not needed. A new "
                    "stack can take another name: `pulumi config set name OTHER`."
                )

    def require_own(self) -> None:
        """Pulumi knows an object by its name alone, whoever has made it since."""
        if (found := self.cluster.get(f"deployments/{self.name}")) and not self._owns(found):
            raise SettingsError(
                f"The Deployment `{self.name}` at {self.cluster.server} is not this stack's, and "
                "`destroy` would delete it. To give up this stack and touch no cluster, run "
                "`KUBECONFIG=/dev/null PULUMI_K8S_DELETE_UNREACHABLE=true pulumi destroy`."
            )

    def sweep(self, report: OnProgress) -> None:
        """Delete what Pulumi does not know of, and wait until the pods have freed their GPUs."""
        deadline, told = time.monotonic() + _SWEEP_SECONDS, False
        while left := [(k, one) for k in _KINDS for one in self.cluster.list(k, {OWNER: self.id})]:
            for kind, item in left:
                if not item["metadata"].get("deletionTimestamp"):
                    self.cluster.delete(f"{kind}/{name_of(item)}")
            if time.monotonic() > deadline:
                names = ", ".join(f"{kind}/{name_of(item)}" for kind, item in left)
                raise DeployError(
                    f"These have not ended in {_SWEEP_SECONDS} s: {names}. `kubectl describe` "
                    "says why. Then run `pulumi destroy` again."
                )
            if not told:
                report("Waiting for the pods to finish their requests")
                told = True
            time.sleep(0.5)

    def _owns(self, item: Json) -> bool:
        return bool(item["metadata"].get("labels", {}).get(OWNER) == self.id)


def default_name(project: str, stack: str) -> str:
    """A name that DNS allows, and that differs for each stack."""
    given = f"{project}-{stack}"
    name = re.sub(r"[^a-z0-9]+", "-", given.lower()).strip("-")
    name = name if name[:1].isalpha() else f"triton-{name}".rstrip("-")
    if name == given and len(name) <= LONGEST_NAME:
        return name
    ending = hashlib.sha256(given.encode(errors="replace")).hexdigest()[:6]
    return f"{name[: LONGEST_NAME - 7].rstrip('-')}-{ending}"


def landmarks(cluster: Cluster) -> list[str]:
    """What tells this cluster from another: a context's name, such as `default`, does not."""
    with ignoring(403):
        if namespace := cluster.get(""):
            return [cluster.server, namespace["metadata"]["uid"]]
    return [cluster.server]


def require_namespace(cluster: Cluster) -> None:
    with ignoring(403):
        if cluster.get("") is None:
            raise SettingsError(
                f"The cluster has no namespace `{cluster.namespace}`. Run `kubectl create "
                f"namespace {cluster.namespace}`, or `pulumi config set namespace NAME`."
            )


def require_same(cluster: Cluster, known: list[str]) -> None:
    """In another cluster, everything would seem to be gone."""
    if not set(known) & set(landmarks(cluster)):
        raise SettingsError(
            f"The deployment is in the cluster at {known[0]}, and the context `{cluster.context}` "
            f"leads to another, at {cluster.server}. Use the first one's kubeconfig. If that "
            "cluster is gone, run `PULUMI_K8S_DELETE_UNREACHABLE=true pulumi destroy`."
        )
