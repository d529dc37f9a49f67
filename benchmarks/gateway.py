"""`sentiment` through a host's own nginx config, here on loopback, against Triton's port."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.ours import Ours, probabilities, require_close
from benchmarks.verdict import in_turns, judge
from provisioning import credentials, layout
from provisioning.gateway import Gateway
from tests.support.triton import free_ports, wait_for
from tritonup.client import HttpClient


def nginx(ours: Ours) -> bool:
    """With TLS and the API key."""
    direct = ours.sentiment()
    with _gateway(int(ours.outputs["httpUrl"].rpartition(":")[2])) as outputs:
        secured = replace(direct, outputs=outputs)
        require_close("nginx", probabilities(secured), probabilities(direct), 1e-4)
        secured.load(1)
        runs = {"secured": partial(secured.load, 2.5), "direct": partial(direct.load, 2.5)}
        figures = in_turns(runs, 7)
    title = "sentiment through nginx with TLS, against direct"
    return judge(title, figures["secured"], figures["direct"], 0.9)


@contextmanager
def _gateway(triton_port: int) -> Iterator[dict[str, Any]]:
    authority, key = credentials.new_authority(), credentials.new_api_key()
    identity = credentials.new_server_certificate(authority, [])
    gateway = Gateway("127.0.0.1", free_ports(), (), key, authority.certificate, identity)
    with tempfile.TemporaryDirectory() as folder:
        # Only the user, the addresses and the paths differ from a host's.
        moved = {"/run/tritonup-gateway": folder, "listen 0.0.0.0:": "listen 127.0.0.1:"}
        moved["\nuser "] = "\n# user "
        for offset, port in enumerate(layout.TRITON_PORTS):
            moved[f"127.0.0.1:{port}"] = f"127.0.0.1:{triton_port + offset}"
        for name, content in gateway.service_files(ipv6=False).items():
            for old, new in moved.items():
                content = content.replace(old.encode(), new.encode())
            Path(folder, name).write_bytes(content)
        command = [_executable(folder), "-e", "stderr", "-c", f"{folder}/nginx.conf"]
        server = subprocess.Popen([*command, "-g", "daemon off;"], start_new_session=True)
        try:
            url = gateway.urls()["httpUrl"]
            with HttpClient(url, api_key=key, ca_cert=gateway.ca_cert) as client:
                wait_for(client.ready, 30)
            yield {"httpUrl": url, "apiKey": key, "caCert": gateway.ca_cert}
        finally:
            server.terminate()
            server.wait(60)


def _executable(folder: str) -> str:
    """The installed nginx, or the distribution's, unpacked: installing would start a service."""
    if found := shutil.which("nginx"):
        return found
    if not shutil.which("apt-get"):
        raise SystemExit("This row needs nginx on the PATH.")
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True, timeout=300)
    run(["apt-get", "download", "nginx"])
    run(["dpkg-deb", "-x", next(Path(folder).glob("nginx_*.deb")), "package"])
    return f"{folder}/package/usr/sbin/nginx"
