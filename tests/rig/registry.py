"""Debian's docker-registry, started when first asked. Each image is added at its first pull."""

import http.client
import socket
import subprocess
import threading
import time

from tests.rig import images, roots
from tests.rig.cache import FILES, HOST_PATH, RigError, put
from tests.rig.janitor import Slot, cgroups_of, inside
from tests.rig.web import Reply


class Registry:
    def __init__(self, slot: Slot):
        self._folder = slot.folder / "registry"
        self._cgroup = cgroups_of(slot.name)[0] / "registry"  # So that it ends with the rig.
        self._process, self._published, self._lock = None, set(), threading.Lock()

    def _start(self):
        self._folder.mkdir()
        command = [roots.packages() / "docker-registry", "serve", FILES / "registry.yml"]
        with put(self._folder / "log", "").open("ab") as log:
            self._process = subprocess.Popen(
                inside(self._cgroup, command),
                cwd=self._folder,
                env={"PATH": HOST_PATH},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        while not (self._folder / "registry.sock").exists():
            if self._process.poll() is not None:
                raise RigError(f"the registry ended:\n{(self._folder / 'log').read_text()}")
            time.sleep(0.02)

    def _offer(self, tag):
        with self._lock:
            if not self._process:
                self._start()
            if tag not in self._published and images.exists(tag):
                images.publish(self._folder / "storage", tag)
                self._published.add(tag)

    def move(self, tag: str, to: str) -> None:
        self._offer(tag)
        self._offer(to)
        repositories = self._folder / "storage/docker/registry/v2/repositories"
        tags = repositories / images.REPOSITORY / "_manifests/tags"
        put(tags / tag / "current/link", (tags / to / "current/link").read_text())

    def answer(self, request) -> Reply:
        self._offer(request.path.removeprefix(f"/v2/{images.REPOSITORY}/manifests/"))
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(300)
            link.connect(str(self._folder / "registry.sock"))
            lines = [request.requestline, "Connection: close"]
            lines += [f"{k}: {v}" for k, v in request.headers.items() if k != "Connection"]
            link.sendall("\r\n".join([*lines, "", ""]).encode() + request.body)
            response = http.client.HTTPResponse(link, method=request.command)
            response.begin()
        dropped = ("Connection", "Date", "Transfer-Encoding")
        headers = {name: value for name, value in response.getheaders() if name not in dropped}
        body = response if "Content-Length" in headers else response.read()
        return Reply(response.status, body, headers)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.wait()
