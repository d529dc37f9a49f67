"""A host's own nginx config and agent, here on loopback."""

import http.client
import shutil
import signal
import ssl
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import psutil
from filelock import FileLock
from platformdirs import user_cache_path

from provisioning import credentials, layout
from provisioning.callers import Caller
from provisioning.gateway import Gateway
from tests.support.triton import free_ports, wait_for


class LoopbackGateway:
    """Only the user, the addresses and the paths differ from a host's, and `grace` if it is given.

    `triton` is the first of Triton's three ports, and `front` the OpenAI front's port.
    """

    def __init__(self, triton, front=None, *, grace=None, models=None):
        authority, key = credentials.new_authority(), credentials.new_api_key()
        identity = credentials.new_server_certificate(authority, [])
        self.spec = Gateway(
            "127.0.0.1", free_ports(), (), key, authority.certificate, identity, front=bool(front)
        )
        self.keys = {"apiKey": key}
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = folder = Path(self._scratch.name)
        self.front_log, self.ca_file = folder / "front.log", folder / "ca.pem"
        self.moved = {
            "/run/tritonup-gateway": folder,
            f"user {layout.GATEWAY_USER}": "user root",
            "worker_processes auto": "worker_processes 2",
            "listen 0.0.0.0:": "listen 127.0.0.1:",
            layout.USAGE: folder,
            layout.USAGE_METRICS: folder / "metrics",
            layout.FRONT_USAGE_LOG: self.front_log,
            f"{layout.MODELS}/live": models or folder / "no models",
            f"127.0.0.1:{layout.FRONT_PORT}": f"127.0.0.1:{front or triton}",
        }
        for offset, port in enumerate(layout.TRITON_PORTS):
            self.moved[f"127.0.0.1:{port}"] = f"127.0.0.1:{triton + offset}"
        if grace is not None:
            self.moved['"graceSeconds": 28'] = f'"graceSeconds": {grace}'

    def __enter__(self):
        self._write()
        self._nginx = self._start([*self._command(), "-g", "daemon off;"])
        self.start_agent()
        try:
            wait_for(lambda: self._workers() and (self.folder / "metrics").exists(), 60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in (self.agent, self._nginx):
            process.terminate()
            process.wait(60)
        self._scratch.cleanup()

    def start_agent(self):
        plan = self.folder / "agent.json"
        self.agent = self._start([sys.executable, "-E", "-s", "-S", "-B", "-m", "agent", plan])

    def switch(self, limits=None, **changes):
        """As a `pulumi up` does. `limits` has each named key's requests a minute, or None."""
        if limits is not None:
            for name in limits:
                self.keys.setdefault(name, credentials.new_api_key())
            changes["named_keys"] = tuple(Caller(n, self.keys[n], limits[n]) for n in limits)
        self.spec, old = replace(self.spec, **changes), self._workers()
        self._write()
        self._nginx.send_signal(signal.SIGHUP)
        wait_for(lambda: (new := self._workers()) and not new & old, 60)

    @property
    def outputs(self):
        return self.spec.urls() | {"apiKey": self.spec.api_key, "caCert": self.spec.ca_cert}

    @property
    def log(self):
        return (self.folder / "stderr").read_text()

    def bearer(self, name="apiKey"):
        return {"authorization": f"Bearer {self.keys[name]}"}

    def link(self, offset=0, source="127.0.0.1"):
        trust = ssl.create_default_context(cadata=self.spec.ca_cert)
        port = self.spec.port + offset
        return http.client.HTTPSConnection(
            "127.0.0.1", port, context=trust, timeout=60, source_address=(source, 0)
        )

    def call(self, line, key="apiKey", *, body=None, headers=None, offset=0):
        """Send `METHOD PATH` exactly as it is. The response has its body in `text`."""
        with closing(self.link(offset)) as link:
            link.request(*line.split(), body, (self.bearer(key) if key else {}) | (headers or {}))
            response = link.getresponse()
            response.text = response.read().decode()
            return response

    def _write(self):
        for name, content in self.spec.service_files(ipv6=False).items():
            for old, new in self.moved.items():
                content = content.replace(old.encode(), str(new).encode())
            (path := self.folder / name).parent.mkdir(exist_ok=True)
            (draft := self.folder / "draft").write_bytes(content)
            draft.replace(path)
        judged = subprocess.run([*self._command(), "-t", "-q"], capture_output=True, text=True)
        complaints = [line for line in judged.stderr.splitlines() if '"user"' not in line]
        assert judged.returncode == 0 and not complaints, judged.stderr

    def _command(self):
        return [executable(), "-e", "stderr", "-c", self.folder / "nginx.conf"]

    def _start(self, command):
        with (self.folder / "stderr").open("a") as log:
            return subprocess.Popen(command, cwd=self.folder, stderr=log, start_new_session=True)

    def _workers(self):
        """Those that take connections."""
        found = set()
        for child in psutil.Process(self._nginx.pid).children():
            with suppress(psutil.Error):
                if " ".join(child.cmdline()).strip() == "nginx: worker process":
                    found.add(child.pid)
        return found


@cache
def executable():
    """The installed nginx, or the distribution's, unpacked: installing would start a service."""
    if found := shutil.which("nginx"):
        return found
    if not shutil.which("apt-get"):
        raise FileNotFoundError("This needs nginx on the PATH.")
    kept = user_cache_path("tritonup-rig", ensure_exists=True) / "nginx"
    with FileLock(f"{kept}.lock"), tempfile.TemporaryDirectory(dir=kept.parent) as folder:
        if not kept.exists():
            run = partial(subprocess.run, cwd=folder, check=True, capture_output=True, timeout=300)
            run(["apt-get", "download", "nginx"])
            run(["dpkg-deb", "-x", next(Path(folder).glob("nginx_*.deb")), "package"])
            Path(folder, "package/usr/sbin/nginx").rename(kept)
    return str(kept)
