"""The stand-in for Pulumi's Kubernetes provider. It applies objects to a real API server.

Like the real one it names what has no name, applies on the server's side, compares the program with
the live values of the fields that it stated, takes over kubectl's fields at an update, and replaces
on the same fields. Unlike it, it has the server refuse unknown fields, and it cannot wait for a
rollout, so it refuses to be asked to.
"""

import json
import os
import secrets
import time

from tests.rig.kubernetes.ownership import taken_over
from tests.rig.plugin import UNKNOWN, Calls, Provider, Refused
from tritonup.errors import TritonupError
from tritonup.targets.kubernetes.api import Cluster, ClusterError

# Type: (its plural, the fields whose change replaces it).
KINDS = {
    "kubernetes:apps/v1:Deployment": ("deployments", ["spec.selector"]),
    "kubernetes:core/v1:Service": ("services", ["spec.clusterIP", "spec.type"]),
    "kubernetes:core/v1:Secret": ("secrets", ["type", "data", "stringData"]),
    "kubernetes:core/v1:ConfigMap": ("configmaps", ["data", "binaryData"]),
    "kubernetes:policy/v1:PodDisruptionBudget": ("poddisruptionbudgets", []),
    "kubernetes:autoscaling/v2:HorizontalPodAutoscaler": ("horizontalpodautoscalers", []),
}
AWAITED = ("Deployment", "Service")
AUTONAMED = "pulumi.com/autonamed"
SETTINGS = {
    *("context", "kubeconfig", "clusterIdentifier", "version"),
    *("enableServerSideApply", "upsertExistingObjects", "deleteUnreachable"),
}


def _at(value, path):
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else value
    return value


def _note(item, name):
    return item["metadata"].get("annotations", {}).get(f"pulumi.com/{name}")


def _manager(item):
    return _note(item, "patchFieldManager") or "pulumi-kubernetes-0123abcd"


def _pruned(live, stated):
    """The live values of what was stated. A list keeps the items that were added to it."""
    if isinstance(live, dict) and isinstance(stated, dict):
        return {key: _pruned(live[key], value) for key, value in stated.items() if key in live}
    if isinstance(live, list) and isinstance(stated, list):
        return [*map(_pruned, live, stated), *live[len(stated) :]]
    return live


class _Calls(Calls):
    def Configure(self, request):
        self.settings = request.get("args", {})
        if unknown := {key for key in self.settings if not key.startswith("__")} - SETTINGS:
            raise Refused(f"the stand-in provider does not know {sorted(unknown)}")
        self._clusters = {}
        return {"supportsPreview": True}

    def _place(self, request, item):
        namespace = item["metadata"]["namespace"]
        if namespace not in self._clusters:
            self._clusters[namespace] = Cluster(self.settings.get("context"), namespace)
        return self._clusters[namespace], f"{self._kind(request)[0]}/{item['metadata']['name']}"

    def Check(self, request):
        self._kind(request)
        news, olds = request["news"], request.get("olds") or {"metadata": {}}
        if news["kind"] in AWAITED and _note(news, "skipAwait") != "true":
            raise Refused("the stand-in provider cannot wait for a rollout")
        if "name" not in (metadata := news["metadata"]):
            fresh = f"{request['urn'].split('::', 3)[3]}-{secrets.token_hex(4)}"
            metadata["name"] = olds["metadata"]["name"] if _note(olds, "autonamed") else fresh
            metadata.setdefault("annotations", {})[AUTONAMED] = "true"
        return {"inputs": news}

    def Diff(self, request):
        news, olds = request["news"], _pruned(request["olds"], request["oldInputs"])
        changed = sorted(key for key in {*olds, *news} if olds.get(key) != news.get(key))
        fixed = ("metadata.name", "metadata.namespace", *self._kind(request)[1])
        replaces = [path for path in fixed if _at(olds, path) != _at(news, path)]
        return {
            "changes": "DIFF_SOME" if changed else "DIFF_NONE",
            "diffs": changed,
            "replaces": sorted({path.partition(".")[0] for path in replaces}),
            "deleteBeforeReplace": bool(replaces and not _note(news, "autonamed")),
        }

    def _apply(self, request, item):
        if UNKNOWN in json.dumps(item):
            return item
        cluster, path = self._place(request, item)
        options = {
            "fieldManager": _manager(item),
            "force": _note(item, "patchForce") or "false",
            "fieldValidation": "Strict",
            "dryRun": "All" if request.get("preview") else None,
        }
        return json.loads(cluster.call("PATCH", path, item, **options))

    def Create(self, request):
        item = request["properties"]
        if not request.get("preview") and self.settings.get("upsertExistingObjects") != "true":
            cluster, path = self._place(request, item)
            if cluster.get(path):
                raise Refused(f"{path} exists already")
        live = self._apply(request, item)
        identifier = "{namespace}/{name}".format(**live["metadata"])
        return {"id": "" if request.get("preview") else identifier, "properties": live}

    def _take_over(self, request, item):
        cluster, path = self._place(request, item)
        while live := cluster.get(path):
            before = live["metadata"].get("managedFields", [])
            live["metadata"]["managedFields"] = taken_over(before, _manager(item))
            try:
                if live["metadata"]["managedFields"] != before:
                    cluster.call("PUT", path, live)
                return
            except ClusterError as error:
                if error.status != 409:  # A controller has changed it meanwhile.
                    raise

    def Update(self, request):
        if not request.get("preview"):
            self._take_over(request, request["news"])
        return {"properties": self._apply(request, request["news"])}

    def Read(self, request):
        try:
            cluster, path = self._place(request, request["properties"])
            live = cluster.get(path)
        except TritonupError:
            if os.environ.get("PULUMI_K8S_DELETE_UNREACHABLE") != "true":
                raise
            return {}
        if not live:
            return {}
        return {"id": request["id"], "properties": live, "inputs": _pruned(live, request["inputs"])}

    def Delete(self, request):
        cluster, path = self._place(request, request["properties"])
        if cluster.get(path):
            cluster.call("DELETE", path, propagationPolicy="Foreground")
        while _note(request["properties"], "skipAwait") != "true" and cluster.get(path):
            time.sleep(0.2)
        return {}


PROVIDER = Provider(version="4.34.2", connect=dict, resources=KINDS, calls=_Calls)
