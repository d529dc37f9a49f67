"""Where a deployment's three ports are, and how to read from them."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import requests

from tritonup.errors import UnreachableError

_SECONDS = (5, 15)


@dataclass(frozen=True)
class Server:
    """A gateway has a key and a CA. The local Triton has neither."""

    http_url: str
    grpc_url: str
    metrics_url: str
    api_key: str | None = field(default=None, repr=False)
    ca_cert: str | None = None

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, Any]) -> Self:
        if not all(map(outputs.get, ("httpUrl", "grpcUrl", "metricsUrl"))):
            raise UnreachableError("The stack serves nothing. Run `pulumi up` first.")
        urls = (outputs["httpUrl"], outputs["grpcUrl"], outputs["metricsUrl"])
        return cls(*urls, outputs.get("apiKey"), outputs.get("caCert"))

    @property
    def proxies(self) -> dict[str, str]:
        """The environment's proxies, which cannot reach loopback."""
        if "://127.0.0.1:" in self.http_url:
            return {}
        return dict(requests.utils.get_environ_proxies(self.http_url))


class Reader:
    """GET requests to a server. Only silence raises, as `UnreachableError`."""

    def __init__(self, server: Server, session: requests.Session) -> None:
        self.server, self._session = server, session

    def get(self, url: str) -> requests.Response:
        try:
            return self._session.get(url, timeout=_SECONDS, allow_redirects=False)
        except requests.exceptions.SSLError:
            cause = "does not show this stack's certificate. Another machine may have the address"
        except requests.RequestException:
            cause = "does not answer. If the server is down, `pulumi up` brings it back"
        raise UnreachableError(f"{self.server.http_url} {cause}.")

    def liveness(self) -> requests.Response:
        return self.get(f"{self.server.http_url}/v2/health/live")


@contextmanager
def reading(server: Server) -> Iterator[Reader]:
    with requests.Session() as session, tempfile.NamedTemporaryFile("w", suffix=".pem") as ca:
        # A .netrc entry would replace the key, and REQUESTS_CA_BUNDLE the CA.
        session.trust_env = False
        session.proxies = server.proxies
        if server.api_key:
            session.headers["Authorization"] = f"Bearer {server.api_key}"
        if server.ca_cert:
            ca.write(server.ca_cert)
            ca.flush()
            session.verify = ca.name
        yield Reader(server, session)
