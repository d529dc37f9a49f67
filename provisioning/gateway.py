"""nginx in front of Triton: TLS, the API key, and a list of the calls that may pass."""

import ipaddress
import re
from dataclasses import dataclass, field

from provisioning import layout, templates
from provisioning.connection import Remote
from provisioning.credentials import Certified
from provisioning.versions import Files, sealed, version_of
from tritonup.settings.host import EVERYWHERE, USUAL_REQUEST_BYTES

_LOOPBACK = ("127.0.0.0/8", "::1/128")


@dataclass(frozen=True)
class Gateway:
    """How clients reach a host."""

    address: str
    port: int
    allowed_cidrs: tuple[str, ...]
    api_key: str = field(repr=False)
    ca_cert: str
    identity: Certified
    max_request_bytes: int = USUAL_REQUEST_BYTES

    @property
    def open_to_all(self) -> bool:
        """Whether every address may call."""
        return set(EVERYWHERE) <= set(self.allowed_cidrs)

    def urls(self) -> dict[str, str]:
        """The stack's outputs of these names."""
        host = f"[{self.address}]" if ":" in self.address else self.address
        return {
            "httpUrl": f"https://{host}:{self.port}",
            "grpcUrl": f"{host}:{self.port + 1}",
            "metricsUrl": f"https://{host}:{self.port + 2}/metrics",
        }

    def service_files(self, *, ipv6: bool) -> Files:
        """All that decides how nginx runs."""
        if not re.fullmatch(r"\w{32,}", self.api_key, re.ASCII):
            raise ValueError("An API key must be a long word, since it stands in a pattern.")
        networks = dict.fromkeys(map(ipaddress.ip_network, (*_LOOPBACK, *self.allowed_cidrs)))

        def listen(offset: int, options: str) -> str:
            addresses = ("0.0.0.0", "[::]") if ipv6 else ("0.0.0.0",)
            return " ".join(f"listen {one}:{self.port + offset} {options};" for one in addresses)

        texts = {
            "unit": templates.render("gateway.service"),
            "nginx.conf": templates.render(
                "nginx.conf",
                api_key=self.api_key,
                networks=" ".join(f"{network} 1;" for network in networks),
                max_request_bytes=self.max_request_bytes,
                listen_http=listen(0, "ssl"),
                # The `http2` directive is newer than the nginx of Ubuntu 24.04 and Debian 12.
                listen_grpc=listen(1, "ssl http2"),
                listen_metrics=listen(2, "ssl"),
            ),
            "refusals.conf": templates.render(
                "refusals.conf", max_request_bytes=self.max_request_bytes
            ),
            "certificate.pem": self.identity.certificate,
            "key.pem": self.identity.private_key,
            "ca.pem": self.ca_cert,
            "ports": "".join(f"{self.port + offset}\n" for offset in range(3)),
        }
        return sealed(texts)

    def await_ready(self, remote: Remote) -> None:
        """Wait until nginx, asked on the host, lets this key through to Triton."""
        script = templates.script("await-gateway.sh", port=self.port)
        header = f"Authorization: Bearer {self.api_key}"
        remote.run(script, doing="reach Triton through nginx", stdin=header)


def install(remote: Remote, files: Files) -> None:
    """Store a version and have nginx judge it. A reload would ignore a faulty one in silence."""
    folder = f"{layout.ROOT}/gateway/{version_of(files)}"
    remote.write_folder(folder, files)
    script = f"mkdir -p /run/tritonup-gateway; nginx -t -q -c {folder}/nginx.conf"
    remote.run(script, doing="configure nginx")


def switch(remote: Remote, version: str) -> None:
    """Run this version. Requests in flight finish on the old one."""
    remote.run(
        templates.script("switch-gateway.sh", version=version), doing="start nginx", timeout=120
    )


def open_ufw(remote: Remote, port: int) -> None:
    """Let clients through the host's own firewall. On the user's host, that is theirs to do."""
    script = templates.script("open-ufw.sh", ports=f"{port}:{port + 2}")
    remote.run(script, doing="open the gateway's ports in ufw")
