"""The dynamic resources of the `kubernetes` target. These providers' paths are in users' state."""

import json
import os
import secrets
from contextlib import suppress

import pulumi
from pulumi import dynamic

from infra.dynamic import InPlaceProvider, Props, changed, plain_errors, report
from tritonup.app.release import rebuild
from tritonup.errors import RepositoryError, SettingsError, TritonupError
from tritonup.front.companion import Companion
from tritonup.targets.kubernetes import packing, site
from tritonup.targets.kubernetes.api import Cluster, ClusterError
from tritonup.targets.kubernetes.rollout import Rollout, milestone
from tritonup.targets.kubernetes.storage import Storage

_ACCESS = ("bucket", "url", "region", "profile", "keyId", "secret")


class Site(dynamic.Resource, module="tritonup", name="KubernetesSite"):
    """The cluster, the namespace and the name. Its id is the deployment's. It is deleted last."""

    kubeContext: pulumi.Output[str]
    namespace: pulumi.Output[str]


class SiteProvider(InPlaceProvider):
    id_input = "deploymentId"
    updates_on = ("kubeContext", "landmarks")

    @plain_errors
    def check(self, _olds: Props, _news: Props) -> dynamic.CheckResult:
        """What the stack leaves open stays as at the first `up`, whatever kubectl selects now."""
        cluster = Cluster(*(_news.get(k) or _olds.get(k) for k in ("kubeContext", "namespace")))
        inputs: Props = _news | {
            "kubeContext": cluster.context,
            "namespace": cluster.namespace,
            "deploymentId": _olds.get("deploymentId") or secrets.token_hex(6),
            "landmarks": site.landmarks(cluster),
        }
        if _olds.get("landmarks"):
            if changed(_olds, inputs, ("namespace", "serviceName")):
                raise SettingsError(
                    f"The deployment is `{_olds['serviceName']}` in the namespace "
                    f"`{_olds['namespace']}`, and clients know it by that. To move it, use another "
                    "stack, or run `pulumi destroy` first."
                )
            site.require_same(cluster, _olds["landmarks"])
        site.require_namespace(cluster)
        place = site.ClusterDeployment(cluster, inputs["serviceName"], inputs["deploymentId"])
        place.require_free()
        return dynamic.CheckResult(inputs, [])

    @plain_errors
    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Raises only where Pulumi would take everything for deleted, or another's for its own."""
        try:
            place = site.ClusterDeployment.of(props)
            site.landmarks(place.cluster)
        except TritonupError:
            return dynamic.ReadResult(id_, props)
        if not _may_forget():
            site.require_same(place.cluster, props["landmarks"])
        with suppress(ClusterError):
            place.require_own()
        return dynamic.ReadResult(id_, props)

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        try:
            place = site.ClusterDeployment.of(_props)
            site.require_same(place.cluster, _props["landmarks"])
        except TritonupError as error:
            if not _may_forget():
                raise
            report(f"Nothing was deleted in the cluster. {error}")
        else:
            place.sweep(report)


class Folder(dynamic.Resource, module="tritonup", name="KubernetesFolder"):
    """Its id is a prefix in the bucket. It exists before any upload, and so can delete them all."""

    region: pulumi.Output[str]


class FolderProvider(InPlaceProvider):
    @plain_errors
    def check(self, _olds: Props, _news: Props) -> dynamic.CheckResult:
        return dynamic.CheckResult(_news | {"region": _storage(_news).find_region()}, [])

    def create(self, props: Props) -> dynamic.CreateResult:
        # A replacement gets another, since two addresses may lead to one bucket.
        return dynamic.CreateResult(
            f"tritonup/{props['serviceName']}/{secrets.token_hex(6)}", props
        )

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        moved = changed(_olds, _news, ("bucket", "url"))
        return dynamic.DiffResult(changes=bool(changed(_olds, _news, _ACCESS)), replaces=moved)

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        _storage(_props | {"folder": _id}).prune()


class Archive(dynamic.Resource, module="tritonup", name="KubernetesArchive"):
    """The release in the folder. Old archives go once a new one is proved, or with the folder."""

    address: pulumi.Output[str]


class ArchiveProvider(InPlaceProvider):
    updates_on = (*_ACCESS, "folder", "digest", "urlInCluster", "missing")

    def apply(self, props: Props) -> Props:
        archive, storage = packing.pack(rebuild(props), gpu=props["gpu"]), _storage(props)
        if archive.digest != props["digest"]:
            raise RepositoryError("tritonup changed during the update. Run `pulumi up` again.")
        storage.upload(archive, report)
        return props | {"address": storage.address(archive.digest, props.get("urlInCluster"))}

    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult("archive", self.apply(props))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        with suppress(TritonupError):
            props = props | {"missing": not _storage(props).holds(props["digest"])}
        return dynamic.ReadResult(id_, props)


class Trial(dynamic.Resource, module="tritonup", name="KubernetesTrial"):
    """What must pass before the Deployment is changed."""


class TrialProvider(InPlaceProvider):
    updates_on = ("template", "sparePod", "autoscaled")

    def apply(self, props: Props) -> Props:
        rollout = _rollout(props)
        rollout.run_trial_pod(json.loads(props["template"]), spare_pod=props["sparePod"])
        if props["autoscaled"]:
            rollout.hand_over_replicas()
        else:
            rollout.take_back_replicas()
        return props

    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult("trial", self.apply(props))


class Proof(dynamic.Resource, module="tritonup", name="KubernetesProof"):
    """Exists once every pod has answered on the release."""

    release: pulumi.Output[str]
    engines: pulumi.Output[str]
    """As JSON."""


class ProofProvider(InPlaceProvider):
    updates_on = ("manifest", "least", "kubeContext", "unproved", "skipProof")

    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult("proof", _confirm(props, None))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        with suppress(TritonupError):
            now = milestone(site.ClusterDeployment.of(props).deployment(), int(props["least"]))
            props = props | {"unproved": not now or now != props.get("milestone")}
        return dynamic.ReadResult(id_, props)

    @plain_errors
    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_confirm(_news, _olds))


def storage_props(storage: Storage) -> Props:
    given = {"url": storage.url, "profile": storage.profile}
    if not storage.profile and storage.secret:
        given |= {"keyId": storage.key_id}
        return {"bucket": storage.bucket, **given, "secret": pulumi.Output.secret(storage.secret)}
    return {"bucket": storage.bucket, **given}


def _storage(props: Props) -> Storage:
    return Storage(props["bucket"], props.get("folder", ""), *map(props.get, _ACCESS[1:]))


def _may_forget() -> bool:
    """The variable with which Pulumi's own provider gives up on a cluster."""
    return os.environ.get("PULUMI_K8S_DELETE_UNREACHABLE") == "true"


def _rollout(props: Props) -> Rollout:
    limits = (props["scheduleSeconds"], props["loadSeconds"])
    place, hide = site.ClusterDeployment.of(props), props.get("hide") or ()
    return Rollout(place, rebuild(props), *limits, report, hide, Companion.of(props))


def _confirm(props: Props, proved_before: Props | None) -> Props:
    rollout, least = _rollout(props), int(props["least"])
    previous = proved_before and json.loads(proved_before["manifest"])["spec"]["template"]
    engines = rollout.confirm(json.loads(props["manifest"]), least, previous)
    # Nothing may fail once the previous release's archive is gone.
    reached = milestone(rollout.site.deployment(), least)
    try:
        _storage(props).prune(keep=props["digest"])
    except TritonupError as error:
        report(f"{error} They stay until the next update.")
    return props | {"engines": json.dumps(engines, sort_keys=True), "milestone": reached}
