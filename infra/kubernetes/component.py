"""The objects in the cluster, and the order in which they are made.

site → folder → archive ──────────┬→ trial → Deployment → autoscaler → proof
              → Secrets, scripts ─┘
"""

import base64
import json
from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from infra.deployment import Deployment, front_of, release_props
from infra.kubernetes import providers
from provisioning.variables import require_deliverable
from tritonup.errors import RepositoryError, SettingsError
from tritonup.front import companion
from tritonup.repository import Release
from tritonup.targets.kubernetes import manifests, packing
from tritonup.targets.kubernetes.settings import KubernetesSettings
from tritonup.targets.kubernetes.site import default_name
from tritonup.targets.kubernetes.storage import Storage

_ANNOTATIONS = {
    # The provider would wait out its whole timeout on a pod that crashes. The proof says why.
    "pulumi.com/skipAwait": "true",
    # So that `up` undoes a `kubectl scale` or `edit`, in place of failing on the conflict.
    "pulumi.com/patchForce": "true",
    "pulumi.com/patchFieldManager": manifests.MANAGER,
}


class Kubernetes(Deployment):
    """Serves a release behind a Service of the cluster."""

    def __init__(
        self,
        name: str,
        *,
        settings: KubernetesSettings,
        release: Release,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        _check(settings, release)
        super().__init__(name, opts)
        self._prefix, self._settings, self._release = name, settings, release
        stack_name = default_name(pulumi.get_project(), pulumi.get_stack())
        self._object_name = settings.name or stack_name
        usual = pulumi.Config("kubernetes")  # Where users of Pulumi's provider would set them.
        given = {
            "kubeContext": settings.context or usual.get("context"),
            "namespace": settings.namespace or usual.get("namespace"),
        }
        self._site = site = providers.Site(
            providers.SiteProvider(),
            f"{name}-site",
            {**given, "serviceName": self._object_name},
            pulumi.ResourceOptions(parent=self),
        )
        self._cluster = k8s.Provider(
            f"{name}-cluster",
            context=site.kubeContext,
            # Empty, or the SDK would store KUBECONFIG: a path of this computer, or a list of them.
            kubeconfig="",
            cluster_identifier=site.id,
            enable_server_side_apply=True,
            # The site has made sure that whatever has our names is ours.
            upsert_existing_objects=True,
            opts=pulumi.ResourceOptions(parent=self),
        )
        proof = self._serve()

        def proved(value: pulumi.Input[str]) -> pulumi.Output[str]:
            """Through the proof, so that after a failed update they still say what serves."""
            return proof.engines.apply(lambda _: value)

        host = pulumi.Output.concat(self._object_name, ".", site.namespace, ".svc")
        outputs = {
            "httpUrl": pulumi.Output.concat("http://", host, f":{settings.port}"),
            "grpcUrl": pulumi.Output.concat(host, f":{settings.port + 1}"),
            "metricsUrl": pulumi.Output.concat("http://", host, f":{settings.port + 2}/metrics"),
            **self._where(),
        }
        if settings.front():
            port = settings.port + companion.PORT_OFFSET
            outputs[companion.OUTPUT] = pulumi.Output.concat("http://", host, f":{port}/v1")
        served = {"release": proof.release, "engines": proof.engines.apply(json.loads)}
        self.publish(release, {key: proved(value) for key, value in outputs.items()} | served)

    def _serve(self) -> providers.Proof:
        settings, release, site = self._settings, self._release, self._site
        content = release_props(settings, release)
        template, stored = self._template(content)
        env = settings.plain_env()
        step = {
            **self._where(),
            **content,
            "scheduleSeconds": settings.schedule_timeout.total_seconds(),
            "loadSeconds": settings.load_timeout.total_seconds(),
            "hide": pulumi.Output.secret([env[key] for key in sorted(settings.secret_env_names())]),
        }
        if front := front_of(settings, release):
            step |= front.props()
        trial = providers.Trial(
            providers.TrialProvider(),
            f"{self._prefix}-trial",
            {
                **step,
                "template": pulumi.Output.json_dumps(template, sort_keys=True),
                "sparePod": settings.keep_capacity,
                "autoscaled": settings.autoscaled,
            },
            pulumi.ResourceOptions(parent=self),
        )
        spec = manifests.deployment(settings, site.id, template)
        deployment = self._named(k8s.apps.v1.Deployment, spec, after=trial)
        service = manifests.service(settings, release, site.id)
        parts = [
            deployment,
            self._named(k8s.core.v1.Service, service, after=trial),
            self._named(
                k8s.policy.v1.PodDisruptionBudget, manifests.disruption_budget(site.id), after=trial
            ),
        ]
        if settings.autoscaled:
            scaling = manifests.autoscaler(settings, self._object_name)
            kind = k8s.autoscaling.v2.HorizontalPodAutoscaler
            parts.append(self._named(kind, scaling, after=deployment))
        manifest = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec}
        manifest["metadata"] = self._metadata(name=self._object_name)
        return providers.Proof(
            providers.ProofProvider(),
            f"{self._prefix}-proof",
            {
                **step,
                **stored,
                # As text, since Pulumi drops empty values and makes floats of numbers.
                "manifest": pulumi.Output.json_dumps(manifest, sort_keys=True),
                "least": settings.replicas,
                "engines": None,
            },
            pulumi.ResourceOptions(parent=self, depends_on=parts),
        )

    def _template(self, content: Mapping[str, Any]) -> tuple[pulumi.Output[Any], dict[str, Any]]:
        """The pods' template, and the properties that find their archive."""
        settings, release = self._settings, self._release
        storage = Storage.of(settings)
        access = providers.storage_props(storage)
        folder = providers.Folder(
            providers.FolderProvider(),
            f"{self._prefix}-folder",
            {**access, "serviceName": self._object_name, "region": settings.region},
            pulumi.ResourceOptions(parent=self, depends_on=[self._site]),
        )
        digest = packing.pack(release, gpu=settings.gpu).digest
        stored = {**access, "region": folder.region, "folder": folder.id, "digest": digest}
        archive = providers.Archive(
            providers.ArchiveProvider(),
            f"{self._prefix}-archive",
            {
                **stored,
                **content,
                "gpu": settings.gpu,
                "urlInCluster": settings.storage_url_in_cluster,
                "address": None,
            },
            pulumi.ResourceOptions(parent=self),
        )
        scripts = self._immutable(k8s.core.v1.ConfigMap, "scripts", packing.scripts(), folder)
        sources = {
            "name": self._object_name,
            "deployment_id": self._site.id,
            "archive_url": archive.address,
            "region": folder.region,
            "digest": digest,
            "scripts": scripts,
            "env_secret": self._secret("env", settings.plain_env(), folder),
        }
        if storage.key_id and storage.secret:
            key = {"AWS_ACCESS_KEY_ID": storage.key_id, "AWS_SECRET_ACCESS_KEY": storage.secret}
            sources["storage_secret"] = self._secret("storage", key, folder)
        if front := front_of(settings, release):
            files = packing.front_files(front)
            sources["front_files"] = self._immutable(k8s.core.v1.ConfigMap, "openai", files, folder)
        template = pulumi.Output.all(**sources).apply(
            lambda known: manifests.pod_template(settings, release, manifests.Sources(**known))
        )
        return template, stored

    def _secret(self, role: str, values: Mapping[str, str], after: pulumi.Resource) -> Any:
        data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
        return self._immutable(k8s.core.v1.Secret, role, data or None, after)

    def _immutable(self, kind: Any, role: str, data: Any, after: pulumi.Resource) -> Any:
        """Its name. New data gets a new one, which rolls the pods; the old go on with the old."""
        made = kind(
            f"tritonup-{self._prefix}-{role}",
            metadata=self._metadata(),
            data=data,
            immutable=True,
            opts=self._after(after).merge(pulumi.ResourceOptions(replace_on_changes=["data"])),
        )
        return pulumi.Output.unsecret(made.metadata.name)

    def _named(self, kind: Any, spec: Any, *, after: pulumi.Resource) -> pulumi.Resource:
        metadata = self._metadata(name=self._object_name)
        made: pulumi.Resource = kind(
            self._prefix, metadata=metadata, spec=spec, opts=self._after(after)
        )
        return made

    def _metadata(self, **more: str) -> dict[str, Any]:
        return {
            "namespace": self._site.namespace,
            "labels": manifests.labels(self._object_name, self._site.id),
            "annotations": _ANNOTATIONS,
            **more,
        }

    def _after(self, resource: pulumi.Resource) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, provider=self._cluster, depends_on=[resource])

    def _where(self) -> dict[str, pulumi.Input[str]]:
        return {
            "kubeContext": self._site.kubeContext,
            "namespace": self._site.namespace,
            "serviceName": self._object_name,
            "deploymentId": self._site.id,
        }


def _check(settings: KubernetesSettings, release: Release) -> None:
    for key in ("kubeconfig", "cluster"):
        if pulumi.Config("kubernetes").get(key):
            raise SettingsError(
                f"`kubernetes:{key}` would be ignored. Remove it, name the file in KUBECONFIG, and "
                "choose the cluster with `context`."
            )
    if not settings.gpu and "tensorrt" in release.backends:
        raise RepositoryError("TensorRT needs a GPU. Leave its models out, or set `gpus` to 1.")
    manifests.image_of(settings, release)
    require_deliverable(settings.plain_env())
    if not settings.gpu and release.gpu_models:
        pulumi.log.info(f"`gpus` is 0, so these run on the CPU: {', '.join(release.gpu_models)}")
