"""The specs of a deployment's objects. Pure."""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from tritonup.app import launcher
from tritonup.app.inside.orders import DRAIN_SECONDS as APP_DRAIN_SECONDS
from tritonup.app.release import NAME as APP
from tritonup.front import companion
from tritonup.images import image_for
from tritonup.repository import Release
from tritonup.rollout.arguments import SERIAL_LOAD_ENV, triton_command
from tritonup.rollout.asked import asked_options
from tritonup.targets.kubernetes.api import Json
from tritonup.targets.kubernetes.container.serve import UNKNOWN_TO_ALL
from tritonup.targets.kubernetes.site import OWNER, ROLE, SERVER, TRIAL

if TYPE_CHECKING:
    from tritonup.targets.kubernetes.settings import KubernetesSettings

FETCH, INSTALL, TRITON = "fetch", "install", "triton"
"""The containers, in the order in which they run."""
FRONT = "openai"
"""The container that may run beside Triton's, and its port."""
REVISION = "tritonup/revision"
"""An annotation that differs for any two pod templates."""
RELEASE = "tritonup/release"
MANAGER = "tritonup"
"""The owner of the fields that a stack states."""
GPU = "nvidia.com/gpu"
PORTS = ("http", "grpc", "metrics")

_WORK, _SCRIPTS, _FRONT_FILES = "/work", "/opt/tritonup", "/opt/tritonup-openai"
_MODELS = f"{_WORK}/release/models"
# A pod gets its signal while nodes still send it new connections, so it waits for them to learn.
_LEAVING_SECONDS = 5
_CLOSED = "model-repository,shared-memory,trace,logging"
_BINARY_UNITS = ("Ki", "Mi", "Gi", "Ti", "Pi")
_DECIMAL_UNITS = ("m", "", "k", "M", "G", "T", "P")
# NVIDIA's images ask for every GPU of the node, also those that belong to other pods.
_NO_GPU = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]


@dataclass(frozen=True)
class Sources:
    """What a pod's spec refers to, and is known only as it is made."""

    name: str
    deployment_id: str
    archive_url: str
    region: str
    digest: str
    scripts: str
    env_secret: str
    storage_secret: str | None = None
    front_files: str | None = None


def image_of(settings: KubernetesSettings, release: Release) -> str:
    return settings.image or image_for(release.backends, gpu=settings.gpu).name


def labels(name: Any, deployment_id: Any) -> Json:
    return {
        "app.kubernetes.io/name": "triton",
        "app.kubernetes.io/instance": name,
        "app.kubernetes.io/managed-by": "tritonup",
        OWNER: deployment_id,
    }


def selector(deployment_id: Any) -> Json:
    return {OWNER: deployment_id, ROLE: SERVER}


def deployment(settings: KubernetesSettings, deployment_id: Any, template: Any) -> Json:
    spare = int(settings.keep_capacity)
    patience = settings.schedule_timeout + settings.load_timeout
    return {
        # Whoever states the number fights the autoscaler for it.
        **({} if settings.autoscaled else {"replicas": settings.replicas}),
        "selector": {"matchLabels": selector(deployment_id)},
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": spare, "maxUnavailable": 1 - spare},
        },
        "progressDeadlineSeconds": int(patience.total_seconds()),
        # An older revision's archive and Secrets are deleted, so `rollout undo` could not work.
        "revisionHistoryLimit": 0,
        "template": template,
    }


def service(settings: KubernetesSettings, release: Release, deployment_id: Any) -> Json:
    stateful = any(model.config.HasField("sequence_batching") for model in release.models)
    return {
        "type": "ClusterIP",
        "selector": selector(deployment_id),
        # A sequence's state is in one pod.
        "sessionAffinity": "ClientIP" if stateful else "None",
        "ports": [
            {"name": name, "port": settings.port + n, "targetPort": name, "protocol": "TCP"}
            for n, name in enumerate((*PORTS, FRONT) if settings.front() else PORTS)
        ],
    }


def disruption_budget(deployment_id: Any) -> Json:
    """A minimum of available pods would block a node's drain for ever, with one replica."""
    return {
        "selector": {"matchLabels": selector(deployment_id)},
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }


def autoscaler(settings: KubernetesSettings, name: Any) -> Json:
    aim = settings.scale_target or 70
    if settings.scale_metric == "cpu":
        share = {"type": "Utilization", "averageUtilization": math.ceil(aim)}
        metric = {"type": "Resource", "resource": {"name": "cpu", "target": share}}
    else:
        mean = {"type": "AverageValue", "averageValue": quantity(str(aim))}
        named = {"name": settings.scale_metric}
        metric = {"type": "Pods", "pods": {"metric": named, "target": mean}}
    return {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "minReplicas": settings.replicas,
        "maxReplicas": settings.max_replicas,
        "metrics": [metric],
        # A pod takes minutes to start, so it is given up reluctantly.
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 600}},
    }


def pod_template(settings: KubernetesSettings, release: Release, sources: Sources) -> Json:
    annotations = {
        RELEASE: release.id,
        "kubectl.kubernetes.io/default-container": TRITON,
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(settings.port + 2),
        "prometheus.io/path": "/metrics",
    }
    own = labels(sources.name, sources.deployment_id) | selector(sources.deployment_id)
    spec = _pod(settings, release, sources)
    recipe = json.dumps([annotations, own, spec], sort_keys=True)
    annotations[REVISION] = hashlib.sha256(recipe.encode()).hexdigest()[:16]
    return {"metadata": {"labels": own, "annotations": annotations}, "spec": spec}


def trial_pod(name: str, template: Json, lifetime: int) -> Json:
    """With the servers' labels, by which a cluster's policies admit pods and let them call out."""
    own = {
        "restartPolicy": "Never",
        # It frees the GPU even if `pulumi up` is killed.
        "activeDeadlineSeconds": lifetime,
        # Nothing sets this, so no Service sends it a request, whichever labels it selects.
        "readinessGates": [{"conditionType": "tritonup/takes-traffic"}],
    }
    metadata = {"name": name, "labels": template["metadata"]["labels"] | {ROLE: TRIAL}}
    return {"metadata": metadata, "spec": template["spec"] | own}


def revision_of(pod_or_template: Json) -> str | None:
    annotations: dict[str, str] = pod_or_template["metadata"].get("annotations", {})
    return annotations.get(REVISION)


def _pod(settings: KubernetesSettings, release: Release, sources: Sources) -> Json:
    common = {
        "image": image_of(settings, release),
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "resources": _resources(settings),
        "volumeMounts": [
            {"name": "work", "mountPath": _WORK},
            {"name": "scripts", "mountPath": _SCRIPTS, "readOnly": True},
            {"name": "shared-memory", "mountPath": "/dev/shm"},
        ],
    }

    def container(name: str, script: str, args: list[str], secret: str | None) -> Json:
        return {
            **common,
            "name": name,
            "command": ["python3", f"{_SCRIPTS}/{script}"],
            # Kubernetes would expand `$(NAME)`, and make one `$` of two.
            "args": [word.replace("$", "$$") for word in args],
            "env": _NO_GPU,
            "envFrom": [{"secretRef": {"name": secret}}] if secret else None,
        }

    archive = [sources.archive_url, sources.region, sources.digest, f"{_WORK}/release"]
    # Only this one has the storage's key, and it runs no code of the models or their packages.
    fetch = container(FETCH, "fetch.py", archive, sources.storage_secret)
    install = container(INSTALL, "install.py", [_WORK], sources.env_secret)
    main = container(TRITON, "serve.py", [_WORK, *_command(settings, release)], sources.env_secret)
    if settings.gpu:
        main |= {"env": None, "resources": _resources(settings, **{GPU: str(settings.gpus)})}
    if settings.gpu and "vllm" in release.backends:
        main["env"] = [{"name": name, "value": value} for name, value in SERIAL_LOAD_ENV.items()]
    drain = APP_DRAIN_SECONDS if release.app else int(settings.drain_timeout.total_seconds())
    user = settings.run_as_user
    spec = {
        "initContainers": [_stated(fetch), install],
        "containers": [_stated(main | _serving(settings, release))],
        "volumes": [
            {"name": "work", "emptyDir": {}},
            {"name": "scripts", "configMap": {"name": sources.scripts}},
            {
                "name": "shared-memory",
                "emptyDir": {"medium": "Memory", "sizeLimit": quantity(settings.shared_memory)},
            },
        ],
        "terminationGracePeriodSeconds": _LEAVING_SECONDS + drain + 10,
        "securityContext": {
            "runAsNonRoot": user != 0,
            "runAsUser": user,
            "runAsGroup": user,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "serviceAccountName": settings.service_account,
        "automountServiceAccountToken": False,
        # They would set VLLM_PORT, for example, beside a Service that is named vllm.
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets],
        "runtimeClassName": settings.runtime_class,
    }
    if sources.front_files:
        _add_front(spec, settings, common | {"envFrom": main["envFrom"]}, sources.front_files)
    return _stated(spec | _placement(settings, sources.deployment_id))


def _add_front(spec: Json, settings: KubernetesSettings, common: Json, files: str) -> None:
    port, drain = settings.port + companion.PORT_OFFSET, int(settings.drain_timeout.total_seconds())
    script = ["python3", f"{_FRONT_FILES}/front.py", _WORK]
    mount = {"name": FRONT, "mountPath": _FRONT_FILES, "readOnly": True}
    arguments = companion.arguments(
        triton_port=settings.port + 1,
        port=port,
        repository=_MODELS,
        settings=f"{_FRONT_FILES}/settings.json",
        drain=drain,
    )

    def probe(*, every: int, failures: int) -> Json:
        limits = {"periodSeconds": every, "timeoutSeconds": 10, "failureThreshold": failures}
        return {"httpGet": {"path": "/health", "port": FRONT}, **limits}

    # A namespace's quota may demand a limit of every container, and then the stack has set one.
    limits = {"memory": "2Gi"} if settings.memory else {}
    front = common | {
        "name": FRONT,
        "command": [*script, "serve"],
        "args": [*arguments, "--address=0.0.0.0"],
        "env": _NO_GPU,
        "resources": _stated({"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": limits}),
        "volumeMounts": [{"name": "work", "mountPath": _WORK}, mount],
        "ports": [{"name": FRONT, "containerPort": port, "protocol": "TCP"}],
        "startupProbe": probe(every=1, failures=int(settings.load_timeout.total_seconds())),
        "readinessProbe": probe(every=5, failures=3),
        "livenessProbe": probe(every=10, failures=6),
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_LEAVING_SECONDS)]}}},
    }
    [triton] = spec["containers"]
    leave = f"sleep {_LEAVING_SECONDS}; exec {' '.join(script)} outlast"
    triton["volumeMounts"] = [*triton["volumeMounts"], mount]
    triton["lifecycle"] = {"preStop": {"exec": {"command": ["sh", "-c", leave]}}}
    spec["containers"].append(front)
    spec["volumes"].append({"name": FRONT, "configMap": {"name": files}})
    spec["terminationGracePeriodSeconds"] += drain


def _command(settings: KubernetesSettings, release: Release) -> list[str]:
    if release.app:
        where: Json = {"address": "0.0.0.0", "port": settings.port}
        python, hide = f"{_WORK}/python/bin/python3", settings.secret_env_names()
        return launcher.command(python, f"{_MODELS}/{APP}", **where, hide=hide)
    return triton_command(
        _MODELS,
        backends=f"{_WORK}/backends",
        port=settings.port,
        drain_seconds=settings.drain_timeout.total_seconds(),
        # A load runs code, and the settings of traces and logs name files to write.
        control=[
            "--model-control-mode=none",
            f"--http-restricted-api={_CLOSED}:closed={UNKNOWN_TO_ALL}",
            f"--grpc-restricted-protocol={_CLOSED}:closed={UNKNOWN_TO_ALL}",
        ],
        serial_load=settings.gpu and "vllm" in release.backends,
        asked=asked_options(release),
    )


def _serving(settings: KubernetesSettings, release: Release) -> Json:
    def probe(path: str, *, every: int, failures: int) -> Json:
        asked = {"path": f"/v2/health/{path}", "port": "http"}
        limits = {"periodSeconds": every, "timeoutSeconds": 10, "failureThreshold": failures}
        return {"httpGet": asked, **limits}

    starting = probe("ready", every=1, failures=int(settings.load_timeout.total_seconds()))
    # Slow to judge: a restart loads every model again, and a busy server answers late.
    living = probe("live", every=10, failures=6)
    if not release.app:  # An app's models run in its script, whose end is the container's.
        del living["httpGet"]
        command = ["python3", "-S", f"{_SCRIPTS}/alive.py", str(settings.port), _MODELS]
        living |= {"exec": {"command": command}, "timeoutSeconds": 30}
    return {
        "ports": [
            {"name": name, "containerPort": settings.port + n, "protocol": "TCP"}
            for n, name in enumerate(PORTS)
        ],
        # Triton heeds no signal while it loads, and has no request to finish.
        "startupProbe": starting | {"terminationGracePeriodSeconds": 1},
        "readinessProbe": probe("ready", every=5, failures=3),
        # Triton would wait out the whole drain for a model that is dead.
        "livenessProbe": living | {"terminationGracePeriodSeconds": _LEAVING_SECONDS + 10},
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_LEAVING_SECONDS)]}}},
    }


def _resources(settings: KubernetesSettings, **more: str) -> Json:
    """The CPU has no limit, which would only add latency."""
    limits = _stated({"memory": settings.memory and quantity(settings.memory), **more})
    return _stated({"requests": {"cpu": quantity(settings.cpu), **limits}, "limits": limits})


def _placement(settings: KubernetesSettings, deployment_id: str) -> Json:
    taints = [*([f"{GPU}:NoSchedule"] if settings.gpu else []), *settings.tolerations]
    spread = {
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": selector(deployment_id)},
    }
    return {
        "nodeSelector": dict(label.split("=") for label in settings.node_selector),
        "tolerations": [_toleration(taint) for taint in taints],
        "topologySpreadConstraints": [spread],
    }


def _toleration(taint: str) -> Json:
    pair, _, effect = taint.partition(":")
    key, _, value = pair.partition("=")
    operator = "Equal" if value else "Exists"
    return _stated({"key": key, "operator": operator, "value": value, "effect": effect})


def quantity(text: str) -> str:
    """As the server spells it, such as 1536Mi for 1.5Gi. Else each refresh would show a change."""
    number = text.rstrip("mkMGTi")
    base, units = (1024, _BINARY_UNITS) if text.endswith("i") else (1000, _DECIMAL_UNITS)
    amount, unit = math.ceil(Decimal(number) * base ** units.index(text[len(number) :])), 0
    while amount % base == 0 and unit < len(units) - 1:
        amount, unit = amount // base, unit + 1
    return f"{amount}{units[unit]}"


def _stated(fields: Json) -> Json:
    """The server drops empty fields, and each refresh would then show a change."""
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}
