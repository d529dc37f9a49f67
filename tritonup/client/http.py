"""A client of Triton's HTTP port, direct or behind the gateway."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import requests
from numpy.typing import NDArray

from tritonup.client import protocol
from tritonup.client.base import Client, Tensors
from tritonup.client.signature import Signature
from tritonup.errors import InferenceError, UnreachableError

_JSON_SIZE = "Inference-Header-Content-Length"
_CONNECT_SECONDS = 10


class HttpClient(Client):
    """`ca_cert` is PEM text, and then the only CA trusted. `timeout` bounds each wait."""

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        ca_cert: str | None = None,
        timeout: float = 300,
    ) -> None:
        self.url = url.rstrip("/")
        self._timeout = (min(_CONNECT_SECONDS, timeout), timeout)
        self._session = requests.Session()
        # A proxy cannot reach loopback, and a .netrc entry would replace the key.
        self._session.trust_env = False
        if self.url.startswith("https:"):
            self._session.proxies = requests.utils.get_environ_proxies(self.url)
        if api_key:
            self._session.headers["Authorization"] = f"Bearer {api_key}"
        self._ca_file = None
        if ca_cert:
            self._ca_file = tempfile.NamedTemporaryFile("w", suffix=".pem")  # noqa: SIM115
            self._ca_file.write(ca_cert)
            self._ca_file.flush()
            self._session.verify = self._ca_file.name

    def ready(self, model: str | None = None) -> bool:
        """Whether the server, or one model, can answer now."""
        path = f"{_model_path(model, '')}/ready" if model else "/v2/health/ready"
        try:
            with self._call("GET", path):
                return True
        except InferenceError:
            return False

    def signature(self, model: str, *, version: str = "") -> Signature:
        with self._call("GET", f"{_model_path(model, version)}/config") as response:
            return Signature.from_config(response.json())

    def infer(
        self,
        model: str,
        inputs: Mapping[str, NDArray[Any]],
        *,
        version: str = "",
        parameters: Mapping[str, Any] | None = None,
        binary: bool = True,
    ) -> Tensors:
        body, json_size = protocol.encode_request(inputs, parameters, binary=binary)
        headers = {} if json_size is None else {_JSON_SIZE: str(json_size)}
        path = f"{_model_path(model, version)}/infer"
        with self._call("POST", path, data=body, headers=headers) as response:
            size = response.headers.get(_JSON_SIZE)
            return protocol.decode_response(response.content, int(size) if size else None)

    def stream(
        self, model: str, body: Mapping[str, Any], *, version: str = ""
    ) -> Iterator[dict[str, Any]]:
        path = f"{_model_path(model, version)}/generate_stream"
        with self._call("POST", path, json=body, stream=True) as response:
            yield from protocol.server_sent_events(response.iter_content(chunk_size=None))

    def close(self) -> None:
        self._session.close()
        if self._ca_file:
            self._ca_file.close()

    @contextmanager
    def _call(self, method: str, path: str, **options: Any) -> Iterator[requests.Response]:
        try:
            with self._session.request(
                method, self.url + path, timeout=self._timeout, allow_redirects=False, **options
            ) as response:
                if response.status_code != requests.codes.ok:
                    reason = protocol.error_text(response.content)
                    raise InferenceError(f"The server answered {response.status_code}: {reason}")
                yield response
        except requests.exceptions.SSLError as error:
            raise UnreachableError(
                f"{self.url} did not show this stack's certificate: {error}"
            ) from None
        except requests.ReadTimeout:
            raise UnreachableError(
                f"{self.url} gave no answer in {self._timeout[1]:.0f} s."
            ) from None
        except requests.RequestException:
            raise UnreachableError(
                f"Nothing answers at {self.url}. If the server is down, `pulumi up` brings it back."
            ) from None


def _model_path(model: str, version: str) -> str:
    path = f"/v2/models/{quote(model, safe='')}"
    return f"{path}/versions/{quote(version, safe='')}" if version else path
