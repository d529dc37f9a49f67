"""nginx in front of Triton: TLS, the API keys, and a list of the calls that may pass."""

import ipaddress
import json
from dataclasses import dataclass, field
from pathlib import Path

from provisioning import callers, layout, public_certificate, templates
from provisioning.callers import Caller
from provisioning.connection import Remote
from provisioning.credentials import Certified
from provisioning.public_certificate import PublicCertificate
from provisioning.versions import Files, sealed, version_of
from tritonup.ops.certificate import URL_PATH
from tritonup.settings.api_keys import OWN_KEY
from tritonup.settings.host import EVERYWHERE, USUAL_REQUEST_BYTES

_LOOPBACK = ("127.0.0.0/8", "::1/128")
# Those without /v1 too, since the front then says that the client's base URL lacks it.
_FRONT_PATHS = (
    r"/(v1|(v2/)?rerank|(chat/)?completions|responses|embeddings|models|audio/transcriptions)"
    r"([/?]|$)"
)
_OWN_IDENTITY = "ssl_certificate certificate.pem;\nssl_certificate_key key.pem;\n"
_GRACE_SECONDS = 28  # A removed key's streams end within 30.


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
    front: bool = False
    """Whether the OpenAI front runs."""
    named_keys: tuple[Caller, ...] = ()
    behind_door: bool = False
    """Whether only a front door calls, which then says whose key each request had."""
    public: PublicCertificate | None = None
    """Shown in place of `identity`, once `public_certificate.ensure` has got it."""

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
        everyone = (Caller(OWN_KEY, self.api_key), *self.named_keys)
        ports = range(self.port, self.port + 3)
        agent = agent_files()
        plan = {
            "code": version_of(sealed(agent)),
            "sources": [caller.source for caller in everyone],
            "networks": [*_LOOPBACK, *self.allowed_cidrs],
            "ports": list(ports),
            "graceSeconds": _GRACE_SECONDS,
            "pidFile": "/run/tritonup-gateway/nginx.pid",
            "logs": [f"{layout.USAGE}/requests.log", layout.FRONT_USAGE_LOG],
            "counts": f"{layout.USAGE}/counts.json",
            "metrics": layout.USAGE_METRICS,
            "models": f"{layout.MODELS}/live",
        }
        networks = dict.fromkeys(map(ipaddress.ip_network, (*_LOOPBACK, *self.allowed_cidrs)))

        def listen(offset: int, options: str) -> str:
            addresses = ("0.0.0.0", "[::]") if ipv6 else ("0.0.0.0",)
            return " ".join(f"listen {one}:{self.port + offset} {options};" for one in addresses)

        texts = {
            "unit": templates.render("gateway.service"),
            "nginx.conf": templates.render(
                "nginx.conf",
                front_paths=_FRONT_PATHS,
                front_is_off=int(not self.front),
                key_name="$http_x_tritonup_key" if self.behind_door else "$key_name",
                networks=" ".join(f"{network} 1;" for network in networks),
                max_request_bytes=self.max_request_bytes,
                certificate_path=URL_PATH,
                certificate_report=public_certificate.REPORT_FILE,
                listen_http=listen(0, "ssl"),
                # The `http2` directive is newer than the nginx of Ubuntu 24.04 and Debian 12.
                listen_grpc=listen(1, "ssl http2"),
                listen_metrics=listen(2, "ssl"),
            ),
            "refusals.conf": templates.render(
                "refusals.conf", max_request_bytes=self.max_request_bytes
            ),
            "identity.conf": (
                public_certificate.nginx_choice(self.public, self.identity)
                if self.public
                else _OWN_IDENTITY
            ),
            "keys.conf": callers.render(everyone),
            "usage.conf": templates.render("usage.conf"),
            "agent.json": json.dumps(plan),
            "certificate.pem": self.identity.certificate,
            "key.pem": self.identity.private_key,
            "ca.pem": self.ca_cert,
            "ports": "".join(f"{port}\n" for port in ports),
        }
        return sealed(texts | agent)

    def await_ready(self, remote: Remote) -> None:
        """Wait until nginx, asked on the host, lets this key through to Triton."""
        script = templates.script("await-gateway.sh", port=self.port)
        header = f"Authorization: Bearer {self.api_key}"
        remote.run(script, doing="reach Triton through nginx", stdin=header)


def agent_files() -> dict[str, str]:
    """The code and the unit of `gateway_agent`, by their paths in a version's folder."""
    sources = sorted(Path(__file__).with_name("gateway_agent").glob("*.py"))
    code = {f"agent/{path.name}": path.read_text(encoding="utf-8") for path in sources}
    return code | {"agent-unit": templates.render("gateway-agent.service")}


def install(remote: Remote, files: Files) -> None:
    """Store a version and have nginx judge it. A reload would ignore a faulty one in silence."""
    folder = f"{layout.ROOT}/gateway/{version_of(files)}"
    remote.write_folder(folder, files)
    folders = f"mkdir -p /run/tritonup-gateway; mkdir -p -m 700 {layout.USAGE}"
    script = f"{folders}; nginx -t -q -c {folder}/nginx.conf"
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
