"""What a pod's status says. Pure."""

import json
import re
from dataclasses import dataclass

from tritonup.targets.kubernetes.api import Json
from tritonup.targets.kubernetes.manifests import FETCH, FRONT, GPU, INSTALL, TRITON
from tritonup.targets.kubernetes.site import ROLE, TRIAL

_DOING = {
    FETCH: "downloads the release",
    INSTALL: "installs the requirements",
    TRITON: "loads the models",
    FRONT: "starts the OpenAI front",
}
_FAILED_TO = {
    FETCH: "could not get the release",
    INSTALL: "could not install what the release needs",
    TRITON: "did not start to serve",
    FRONT: "could not run the OpenAI front",
}
_ON_ITS_WAY = ("PodInitializing", "ContainerCreating", "CrashLoopBackOff")
_FOR_GOOD = re.compile(
    "not found|denied|unauthorized|forbidden|InvalidImageName|manifest unknown|no matching", re.I
)
_SCHEDULERS_ASIDES = re.compile(" (no new claims|preemption:)")
_PASSING_SECONDS = 120
_PULL_SECONDS = 600  # The status keeps a failed pull until another has ended, and images are 10 GB.


@dataclass(frozen=True)
class PodState:
    words: str
    """They follow the pod's name."""
    ready: bool = False
    unplaced: bool = False
    patience: float | None = None
    """For how many seconds a fault may last. `None` if there is none."""
    crashed: str | None = None
    """The container whose log says more."""
    restarted: bool = False
    """Whether that is the log of its previous run."""


def is_ending(pod: Json) -> bool:
    return bool(pod["metadata"].get("deletionTimestamp"))


def serves(pod: Json) -> bool:
    return not is_ending(pod) and _condition(pod, "Ready").get("status") == "True"


def asks_for_a_gpu(pod: Json) -> bool:
    [main] = (one for one in pod["spec"]["containers"] if one["name"] == TRITON)
    return GPU in main.get("resources", {}).get("limits", {})


def containers(pod: Json) -> list[Json]:
    """The statuses of ours, in the order in which they run. A mesh may have added its own."""
    status = pod.get("status", {})
    found = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    return [one for one in found if one["name"] in _DOING]


def portable_backends(pod: Json) -> list[str]:
    """Those that the pod found its image to lack."""
    [install] = (one for one in containers(pod) if one["name"] == INSTALL)
    verdict = install["state"].get("terminated", {}).get("message")
    return list(json.loads(verdict)["portable"]) if verdict else []


def state_of(pod: Json) -> PodState:
    if is_ending(pod):
        return PodState("is shutting down")
    on_trial = pod["metadata"].get("labels", {}).get(ROLE) == TRIAL
    if _condition(pod, "ContainersReady" if on_trial else "Ready").get("status") == "True":
        return PodState("is ready", ready=True)
    status = pod.get("status", {})
    if status.get("phase") == "Failed" and status.get("reason"):
        return PodState(f"was ended ({status['reason']}): {status.get('message', '')}", patience=0)
    if not pod["spec"].get("nodeName"):
        why = _SCHEDULERS_ASIDES.split(_condition(pod, "PodScheduled").get("message", ""))[0]
        return PodState(f"waits for a node{': ' * bool(why)}{why.rstrip('.')}", unplaced=True)
    found = {one["name"]: one for one in containers(pod)}
    for name in (FETCH, INSTALL):
        if name in found and found[name]["state"].get("terminated", {}).get("exitCode", 1):
            return _state_in(found[name])
    if TRITON not in found:
        return PodState("starts")
    if FRONT in found and not found[FRONT].get("ready"):
        front = _state_in(found[FRONT])
        if found[TRITON].get("ready") or front.patience is not None:
            return front
    return _state_in(found[TRITON])


def _state_in(container: Json) -> PodState:
    name, now = container["name"], container["state"]
    waiting = now.get("waiting", {})
    if (reason := waiting.get("reason", _ON_ITS_WAY[0])) not in _ON_ITS_WAY:
        said = f"{reason}: {waiting.get('message', '')}".rstrip(". ")
        if "Image" not in reason:
            return PodState(f"cannot start. {said}", patience=_PASSING_SECONDS)
        patience = 0 if _FOR_GOOD.search(said) else _PULL_SECONDS
        return PodState(
            f"cannot start. {said}. Check `image` and `imagePullSecrets`", patience=patience
        )
    if end := now.get("terminated") or container.get("lastState", {}).get("terminated"):
        if end.get("reason") == "OOMKilled":
            return PodState("ran out of memory. Raise `memory`, or use a larger node", patience=0)
        if end.get("reason") == "StartError":
            return PodState(f"cannot start: {end.get('message')}. Check `image`", patience=0)
        words = f"{_FAILED_TO[name]} (exit status {end['exitCode']})"
        return PodState(words, patience=0, crashed=name, restarted="running" in now)
    if waiting:
        return PodState("pulls the image" if name == FETCH else _DOING[name])
    return PodState("is not ready" if name == TRITON and container.get("started") else _DOING[name])


def _condition(pod: Json, kind: str) -> Json:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((one for one in conditions if one["type"] == kind), {})
