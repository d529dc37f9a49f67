"""Hold a deployment at a phase. Each is known by what the stand-ins or the host see of it."""

import contextlib
import re
import threading

from tests.rig.cache import RigError
from tests.rig.certificates import APT, REGISTRY

WEIGHTS_BYTES = 24 << 20
STALL_BYTES = 16 << 20

_API_CALLS = {
    "access": r"POST /v2/(firewalls|account/keys)",
    "droplet": r"POST /v2/droplets",
    "arm": r"GET /v2/droplets/[1-9]\d*",
    "refresh": r"GET /v2/droplets/[1-9]\d*",
    "retag": r"POST /v2/tags/.*/resources",
}


class Gate:
    """What is `reached` stays so until `release`."""

    def __init__(self):
        self._released = threading.Event()

    def release(self):
        self._released.set()


class ApiCall(Gate):
    """The cloud has done the work, and its answer is held back in `replies`."""

    def __init__(self, deployment, phase):
        super().__init__()
        self._api, self._pattern, self.replies = deployment.api, _API_CALLS[phase], []
        self._token = self._api.guard_token if phase == "arm" else self._api.token
        self._calls = 2 if phase == "access" else 1
        self._api.observer = self._observe

    def matches(self, request):
        call = f"{request.method} {request.path}"
        return request.token == self._token and re.fullmatch(self._pattern, call)

    def _observe(self, request, reply):
        if self.matches(request) and reply.status < 300:
            self.replies.append(reply)
            self._released.wait()

    def reached(self):
        return len(self.replies) >= self._calls

    def release(self):
        self._api.observer = None
        super().release()


class Download(Gate):
    """The host, or the model on it, waits for an answer from one of the rig's sites."""

    def __init__(self, deployment, site, pattern):
        super().__init__()
        self._services, self._wanted, self._seen = deployment.rig.services, (site, pattern), False
        self._services.observer = self._observe

    def _observe(self, site, path):
        if site == self._wanted[0] and re.fullmatch(self._wanted[1], path):
            self._seen = True
            self._released.wait()

    def reached(self):
        return self._seen

    def release(self):
        self._services.observer = None
        super().release()


class Transfer(Gate):
    """Two thirds of the weights have arrived, and the router drops the rest."""

    def __init__(self, deployment):
        super().__init__()
        self._deployment, self._host = deployment, None
        self.reached()

    def reached(self):
        if not self._host and (host := self._deployment.host):
            self._host = host
            host.meter_ssh(stall_after=STALL_BYTES)
        return bool(self._host) and self._host.ssh_bytes >= STALL_BYTES

    def release(self):
        if self._host and not self._released.is_set():
            self._host.meter_ssh()
        super().release()


class Unpacking(Gate):
    """dpkg has begun on the packages. This one alone is not held, but has seconds of work left."""

    def __init__(self, deployment):
        super().__init__()
        self._deployment = deployment

    def reached(self):
        with contextlib.suppress(OSError, RigError):
            host = self._deployment.host
            return (
                host and "half-installed containerd" in host.path("/var/log/dpkg.log").read_text()
            )
        return False


def change(deployment, phase):
    """Edit the project, so that the next `up` has this phase. Every `up` has a new release."""
    deployment.write_release(*([WEIGHTS_BYTES] if phase == "sync" else []))
    number, updating = deployment.factor, bool(deployment.host)
    settings = {
        "retag": {"budgetUsd": 14 + number},
        "pull": {"image": f"{REGISTRY}/nvidia/tritonserver:25.11-py3.{number}"},
        "restart": {"env": {"ROUND": str(number)}},
    }
    if updating and phase in settings:
        deployment.project.configure("do-gpu", **settings[phase])


def gate(deployment, cell):
    match cell.phase:
        case "install" if cell.fault == "apt-lock":  # Later, our own apt has the lock.
            return Download(deployment, APT, ".*Release")
        case "install":
            return Unpacking(deployment)
        case "pull":
            return Download(deployment, REGISTRY, ".*/blobs/.*")
        case "sync":
            return Transfer(deployment)
        case "load" | "restart":
            return Download(deployment, APT, f"/load/{deployment.factor}")
        case "prove":
            return Download(deployment, APT, f"/prove/{deployment.factor}")
    return ApiCall(deployment, cell.phase)
