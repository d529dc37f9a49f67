"""The user's own cluster and bucket: the login, its rights, and the nodes' GPUs."""

import json
from dataclasses import replace
from functools import cached_property

from tritonup.errors import DeployError
from tritonup.ops.checkup import Checkup, Doubt
from tritonup.settings.stack_file import ENCRYPTED
from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack
from tritonup.targets.kubernetes import site
from tritonup.targets.kubernetes.api import Cluster, ClusterError
from tritonup.targets.kubernetes.manifests import GPU
from tritonup.targets.kubernetes.settings import KubernetesSettings
from tritonup.targets.kubernetes.storage import Storage

_EDIT = ("get", "list", "watch", "create", "patch", "delete")  # Pulumi watches what it deletes.
# By API group. A port is forwarded over a WebSocket, which newer servers also count as `create`.
_NEEDED: dict[str, dict[str, tuple[str, ...]]] = {
    "": {
        **dict.fromkeys(("services", "secrets", "configmaps"), _EDIT),
        "pods": ("get", "list", "create", "delete"),
        "pods/log": ("get",),
        "pods/portforward": ("get", "create"),
        "events": ("list",),
    },
    "apps": {"deployments": _EDIT, "replicasets": ("list", "delete")},
    "policy": {"poddisruptionbudgets": _EDIT},
    "autoscaling": {"horizontalpodautoscalers": _EDIT},
}


def check_cluster(checkup: Checkup, stack: Stack, settings: KubernetesSettings) -> None:
    place = _Place(GuardedStack(stack), settings, checkup)
    if checkup.check("Cluster", place.login):
        checkup.check("Rights", place.rights)
        if settings.gpu:
            checkup.check("GPUs", place.gpus)
    checkup.check("Storage", place.storage)


class _Place:
    def __init__(self, stack: GuardedStack, settings: KubernetesSettings, checkup: Checkup) -> None:
        self._stack, self._settings, self._outputs = stack, settings, checkup.outputs

    @cached_property
    def _cluster(self) -> Cluster:
        settings, recorded = self._settings, self._outputs.get
        context, namespace = map(self._stack.config, ("kubernetes:context", "kubernetes:namespace"))
        return Cluster(
            settings.context or context or recorded("kubeContext"),
            settings.namespace or namespace or recorded("namespace"),
        )

    def login(self) -> str:
        cluster = self._cluster
        site.require_namespace(cluster)
        return f"the namespace {cluster.namespace} at {cluster.server} (context {cluster.context})"

    def rights(self) -> str:
        lacking = [
            f"{verb} {resource}"
            for group, resources in _NEEDED.items()
            for resource, verbs in resources.items()
            for verb in verbs
            if not self._may(group, resource, verb)
        ]
        if lacking:
            raise DeployError(
                f"You may not {', '.join(lacking)}. Ask for the role `edit` in the namespace."
            )
        return "you may manage the deployment's objects, read logs and forward ports"

    def _may(self, group: str, resource: str, verb: str) -> bool:
        kind, _, part = resource.partition("/")
        what = {"group": group, "resource": kind, "subresource": part, "verb": verb}
        review = {"spec": {"resourceAttributes": what | {"namespace": self._cluster.namespace}}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool(json.loads(self._cluster.call("POST", path, review))["status"]["allowed"])

    def gpus(self) -> str:
        settings = self._settings
        try:
            nodes = self._cluster.list("/api/v1/nodes", {})
        except ClusterError:
            raise Doubt("You may not list the nodes, so their GPUs were not counted.") from None
        counts = [int(node["status"].get("allocatable", {}).get(GPU, 0)) for node in nodes]
        room = sum(count // settings.gpus for count in counts)
        needed = settings.replicas + settings.keep_capacity
        if room < needed:
            raise Doubt(
                f"The nodes have {sum(counts)} of {GPU}, enough for {room} pods, and an update "
                f"takes {needed}. Unless the cluster adds nodes by itself: add some, install "
                "NVIDIA's device plugin, lower `replicas`, or set `keepCapacity` to false."
            )
        return f"the nodes have {sum(counts)} GPUs, counting those in use"

    def storage(self) -> str:
        storage = Storage.of(self._settings)
        if ENCRYPTED in (storage.secret, storage.key_id):
            key_id, secret = map(self._stack.config, ("storageKeyId", "storageSecret"))
            storage = replace(storage, key_id=key_id, secret=secret)
        return f"the bucket {storage.bucket} is in the region {storage.find_region()}"
