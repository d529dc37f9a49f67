"""Where a deployment's three ports are, and how to read from them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import requests

from tritonup.errors import UnreachableError
from tritonup.front.companion import OUTPUT
from tritonup.http_session import Session, proxies_for

_SECONDS = (5, 15)


@dataclass(frozen=True)
class ServerAddress:
    """A gateway has a key and a CA. The local Triton has neither."""

    http_url: str
    grpc_url: str
    metrics_url: str
    api_key: str | None = field(default=None, repr=False)
    ca_cert: str | None = None
    openai_url: str | None = None
    """The OpenAI front's, which ends in /v1."""

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, Any]) -> Self:
        if not all(map(outputs.get, ("httpUrl", "grpcUrl", "metricsUrl"))):
            raise UnreachableError("The stack serves nothing. Run `pulumi up` first.")
        urls = (outputs["httpUrl"], outputs["grpcUrl"], outputs["metricsUrl"])
        return cls(*urls, outputs.get("apiKey"), outputs.get("caCert"), outputs.get(OUTPUT))

    @classmethod
    def on_loopback(cls, ports: Iterable[int], *, scheme: str = "http") -> Self:
        """A fourth port is the front's."""
        http, grpc, metrics, *front = (f"127.0.0.1:{port}" for port in ports)
        openai = f"{scheme}://{front[0]}/v1" if front else None
        return cls(f"{scheme}://{http}", grpc, f"{scheme}://{metrics}/metrics", openai_url=openai)

    def obstacle(self) -> str | None:
        """Why this computer cannot call it."""
        with reading(self) as reader:
            try:
                shut_out = reader.liveness().status_code == 403
            except UnreachableError as error:
                return str(error)
        return "This computer's address is not in `allowedCidrs`." if shut_out else None

    @property
    def proxies(self) -> dict[str, str]:
        return proxies_for(self.http_url)


class Reader:
    """GET requests to a server. Only silence raises, as `UnreachableError`."""

    def __init__(self, server: ServerAddress, session: requests.Session) -> None:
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
def reading(server: ServerAddress) -> Iterator[Reader]:
    with Session(server.http_url, server.api_key, server.ca_cert) as session:
        yield Reader(server, session)
