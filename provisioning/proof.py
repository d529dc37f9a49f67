"""Prove a release as its clients will call it: from this computer, through the gateway."""

from collections.abc import Collection

from provisioning import layout
from provisioning.gateway import Gateway
from provisioning.remote import Remote
from tritonup.client import HttpClient
from tritonup.errors import DeployError
from tritonup.front.companion import Companion
from tritonup.front.proof import prove_front
from tritonup.progress import OnProgress
from tritonup.proof import Answer, prove
from tritonup.repository import Release

_ATTEMPTS = 2


def prove_through(
    gateway: Gateway,
    remote: Remote,
    release: Release,
    only: Collection[str] | None,
    report: OnProgress,
) -> list[Answer]:
    """Use a tunnel only where the gateway is meant to be out of this computer's reach."""

    def client(url: str, timeout: float = 300) -> HttpClient:
        return HttpClient(url, api_key=gateway.api_key, ca_cert=gateway.ca_cert, timeout=timeout)

    # First on the host, so that no firewall gets the blame for a Triton that is down.
    gateway.await_ready(remote)
    url = gateway.urls()["httpUrl"]
    with client(url, timeout=10) as knock:
        reachable = any(knock.ready() for _ in range(_ATTEMPTS))
    if reachable:
        with client(url) as direct:
            return prove(direct, release, only=only)
    if gateway.open_to_all and not remote.route.proxy_command:
        raise DeployError(
            f"The gateway answers on the host, but not at {url} from this computer. Open ports "
            f"{gateway.port} to {gateway.port + 2} in the host's firewall, or set `allowedCidrs` "
            "to 127.0.0.1 and use an SSH tunnel."
        )
    report(f"Notice: {url} is closed to this computer, so tritonup tests it through SSH")
    with remote.forward(gateway.port) as port, client(f"https://127.0.0.1:{port}") as tunnelled:
        return prove(tunnelled, release, only=only)


def prove_front_through(
    gateway: Gateway, remote: Remote, front: Companion, release: Release, *, also_directly: bool
) -> str:
    """After `prove_through`, which has judged whether this computer may need a tunnel."""
    if also_directly:
        with remote.forward(layout.FRONT_PORT) as port:
            prove_front(f"http://127.0.0.1:{port}/v1", front, release)
    url, login = gateway.urls()["httpUrl"], {"api_key": gateway.api_key, "ca_cert": gateway.ca_cert}
    with HttpClient(url, api_key=gateway.api_key, ca_cert=gateway.ca_cert, timeout=10) as knock:
        if knock.ready():
            return prove_front(f"{url}/v1", front, release, **login)
    with remote.forward(gateway.port) as port:
        return prove_front(f"https://127.0.0.1:{port}/v1", front, release, **login)
