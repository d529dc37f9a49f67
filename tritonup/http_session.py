"""The HTTP session with which all code calls a deployment."""

import ipaddress
import os
import tempfile
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

_KEPT_CONNECTIONS = 1024


class Session(requests.Session):
    """For the server at `url`. `ca_cert` is PEM text, and then the only CA trusted."""

    def __init__(self, url: str, api_key: str | None, ca_cert: str | None) -> None:
        super().__init__()
        self.trust_env = False  # A .netrc entry would replace the key, and a variable the CA.
        self.proxies = proxies_for(url)
        self.verify = os.environ.get("REQUESTS_CA_BUNDLE") or True
        for scheme in ("http://", "https://"):
            self.mount(scheme, adapter := HTTPAdapter(pool_maxsize=_KEPT_CONNECTIONS))
            # Else a response that an error still holds keeps its connection open after `close`.
            adapter.poolmanager.pools.dispose_func = lambda pool: pool.close()
        if api_key:
            self.headers["Authorization"] = f"Bearer {api_key}"
        if ca_cert:  # The file goes with the session.
            self._ca_file = tempfile.NamedTemporaryFile(suffix=".pem", buffering=0)  # noqa: SIM115
            self._ca_file.write(ca_cert.encode())
            self.verify = self._ca_file.name

    def close(self) -> None:
        super().close()
        if hasattr(self, "_ca_file"):
            self._ca_file.close()


def proxies_for(url: str) -> dict[str, str]:
    """The environment's, which get no plain HTTP and cannot reach loopback."""
    host = urlsplit(url).hostname or ""
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = host == "localhost"
    if loopback or not url.startswith("https:"):
        return {}
    return dict(requests.utils.get_environ_proxies(url))
