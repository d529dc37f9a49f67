"""The logs of all of a deployment's pods, as one."""

import time
from collections.abc import Iterator

from tritonup.progress import OnProgress
from tritonup.targets.kubernetes import pods
from tritonup.targets.kubernetes.api import ClusterError, Json, name_of
from tritonup.targets.kubernetes.manifests import FRONT
from tritonup.targets.kubernetes.site import OWNER, ClusterDeployment

_POLL_SECONDS = 1


def log_lines(
    site: ClusterDeployment, *, lines: int, follow: bool, report: OnProgress, front: bool = False
) -> Iterator[str]:
    """Each starts with the end of its pod's name. Pods that start meanwhile join in."""
    reader = _Reader(site, front)
    so_far = reader.news(last=max(lines, 1))  # Even unwanted, a line tells where to go on.
    yield from so_far[-lines:] if lines else ()
    lost = False
    while follow:
        time.sleep(_POLL_SECONDS)
        try:
            yield from reader.news()
            lost = False
        except ClusterError as error:
            if not error.passing:
                raise
            if not lost:
                report(f"{error} Trying again.")
            lost = True


class _Reader:
    def __init__(self, site: ClusterDeployment, front: bool) -> None:
        self._site, self._front = site, front
        self._times: dict[tuple[str, str], str] = {}  # Of each container's last line.
        self._ended: set[str] = set()

    def news(self, last: int | None = None) -> list[str]:
        """The lines since the last call, in order, and at most `last` of each container."""
        found: list[tuple[str, str]] = []
        for pod in self._site.cluster.list("pods", {OWNER: self._site.id}):
            label = name_of(pod).rpartition("-")[2]
            for container in pods.containers(pod):
                if (container["name"] == FRONT) == self._front:
                    read = self._read(pod, container, last)
                    found += [(stamp, f"[{label}] {text}") for stamp, text in read]
        return [line for _, line in sorted(found, key=lambda pair: pair[0])]

    def _read(self, pod: Json, container: Json, last: int | None) -> list[tuple[str, str]]:
        key, run = (pod["metadata"]["uid"], container["name"]), container.get("containerID")
        if not run or run in self._ended:
            return []
        since = self._times.get(key)
        asked = {"container": container["name"], "tailLines": last, "sinceTime": since}
        try:
            path = f"pods/{name_of(pod)}/log"
            raw = self._site.cluster.call("GET", path, None, timestamps="true", **asked)
        except ClusterError as error:
            if error.status in (0, 401, 403):
                raise
            return []  # The pod or its node has gone meanwhile.
        if "running" not in container["state"]:
            self._ended.add(run)
        stamped = [line.partition(" ") for line in raw.decode(errors="replace").split("\n")]
        # The server rounds `sinceTime` down to a second.
        read = [(at, text) for at, _, text in stamped if at[:1].isdigit() and at > (since or "")]
        if read:
            self._times[key] = max(at for at, _ in read)
        return read
