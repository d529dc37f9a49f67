"""The `kubernetes` target: the user's own cluster. Its libraries are an extra."""

import importlib.util
import shlex
import sys

from tritonup.errors import TritonupError
from tritonup.targets import Feature, Target

LONGEST_NAME = 50  # A label holds 63 characters, and names get endings.
TARGET = Target(
    name="kubernetes",
    recognises=lambda outputs: bool(outputs.get("kubeContext")),
    lacks={
        Feature.GATEWAY: "The `kubernetes` target has no gateway. Its Service has no TLS and no "
        "key, so anything in the cluster can call it.",
        Feature.GUARD: "The `kubernetes` target has no guard. Its cluster's nodes may bill, and "
        "the cost guard does not cover them.",
        Feature.TUNE: "In a cluster, model control is closed, so no pod can load another config. "
        "Run `tritonup tune` on a host with a similar GPU, and deploy the result.",
    },
    cloud=None,
    settings=f"{__name__}.settings:KubernetesSettings",
    profile="tritonup.check.profile:describe_unknown_host",
    component="infra.kubernetes.component:Kubernetes",
    running=f"{__name__}.running:ClusterRunning",
    doctor=f"{__name__}.doctor:check_cluster",
    client=f"{__name__}.running:connect",
)


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("kubernetes", "pulumi_kubernetes"))):
        raise TritonupError(
            "The `kubernetes` target needs an extra that is not installed. Run "
            f"`{shlex.quote(sys.executable)} -m pip install 'tritonup[kubernetes]'`."
        )
