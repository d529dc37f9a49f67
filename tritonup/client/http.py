"""A client of Triton's HTTP port, direct or behind the gateway."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import requests
from urllib3.exceptions import ReadTimeoutError

from tritonup.client import protocol
from tritonup.client.base import Client, Tensors
from tritonup.client.errors import RefusedError, TooSlowError
from tritonup.client.signature import Signature
from tritonup.errors import InferenceError, UnreachableError
from tritonup.http_session import Session

if TYPE_CHECKING:
    from numpy.typing import NDArray

_JSON_SIZE = "Inference-Header-Content-Length"
_CONNECT_SECONDS = 10


class HttpClient(Client):
    """`ca_cert` is PEM text, and then the only CA trusted. `timeout` bounds each wait.

    `openai_url` is the base URL of the OpenAI front, where that has a port of its own.
    """

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        ca_cert: str | None = None,
        timeout: float = 300,
        openai_url: str | None = None,
    ) -> None:
        self.url = url.rstrip("/")
        self._openai_url = openai_url or f"{self.url}/v1"
        self._timeout = (min(_CONNECT_SECONDS, timeout), timeout)
        self._session = Session(self.url, api_key, ca_cert)

    def ready(self, model: str | None = None) -> bool:
        """Whether the server, or one model, can answer now."""
        path = f"{model_path(model)}/ready" if model else "/v2/health/ready"
        try:
            with self._call("GET", path):
                return True
        except InferenceError:
            return False

    def models(self) -> list[str]:
        """The names of the models that are loaded."""
        with self._call("GET", "/v2/models/stats") as response:
            try:
                return sorted({model["name"] for model in response.json()["model_stats"]})
            except (ValueError, KeyError, TypeError):
                raise protocol.foreign(response.content) from None

    def get_json(self, path: str) -> Any:
        """The answer of another route of this server, such as one of the OpenAI front's."""
        with self._call("GET", path) as response:
            try:
                return response.json()
            except ValueError:
                raise protocol.foreign(response.content) from None

    def call_openai(
        self, route: str, body: Mapping[str, Any] | None = None, *, answers: Container[int] = ()
    ) -> tuple[int, str, dict[str, Any]]:
        """The status, request id and body. A failure raises, unless its status is in `answers`."""
        method = "GET" if body is None else "POST"
        with self._call(method, route, self._openai_url, answers, json=body) as response:
            status, request_id = response.status_code, response.headers.get("X-Request-Id", "")
            try:
                return status, request_id, dict(response.json())
            except (ValueError, TypeError):
                if status == requests.codes.ok:
                    raise protocol.foreign(response.content) from None
                reason = protocol.error_text(response.content)  # A proxy's own page.
                return status, request_id, {"error": {"message": reason}}

    def signature(self, model: str, *, version: str = "") -> Signature:
        with self._call("GET", f"{model_path(model, version)}/config") as response:
            try:
                return Signature.from_config(response.json())
            except (ValueError, KeyError, AttributeError):
                raise protocol.foreign(response.content) from None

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
        path = f"{model_path(model, version)}/infer"
        with self._call("POST", path, data=body, headers=headers, stream=True) as response:
            size = response.headers.get(_JSON_SIZE)
            # In one read: `content` gathers a large tensor 10 KB at a time.
            content = b"".join(response.iter_content(chunk_size=1 << 22))
            return protocol.decode_response(content, int(size) if size else None)

    def stream(
        self, model: str, body: Mapping[str, Any], *, version: str = ""
    ) -> Iterator[dict[str, Any]]:
        path = f"{model_path(model, version)}/generate_stream"
        with self._call("POST", path, json=body, stream=True) as response:
            yield from protocol.server_sent_events(response.iter_content(chunk_size=None))

    def close(self) -> None:
        self._session.close()

    @contextmanager
    def _call(
        self, method: str, path: str, base: str = "", answers: Container[int] = (), **options: Any
    ) -> Iterator[requests.Response]:
        try:
            with self._session.request(
                method,
                (base or self.url) + path,
                timeout=self._timeout,
                allow_redirects=False,
                **options,
            ) as response:
                if (
                    response.status_code != requests.codes.ok
                    and response.status_code not in answers
                ):
                    status, reason = response.status_code, protocol.error_text(response.content)
                    raise RefusedError(f"The server answered {status}: {reason}", status)
                yield response
        except requests.RequestException as error:
            raise self._explained(error) from None

    def _explained(self, error: requests.RequestException) -> InferenceError:
        if isinstance(error, requests.exceptions.InvalidJSONError):
            return InferenceError("A streaming request is JSON, so it cannot hold NaN or infinity.")
        if isinstance(error, requests.exceptions.SSLError) and "EOF" not in str(error):
            return UnreachableError(f"{self.url} did not show this stack's certificate: {error}")
        if isinstance(error, requests.ReadTimeout) or any(
            isinstance(cause, ReadTimeoutError) for cause in error.args
        ):
            return TooSlowError(f"{self.url} gave no answer in {self._timeout[1]:.0f} s.")
        if requests.utils.select_proxy(self.url, self._session.proxies):
            # Not the proxy's URL, which may hold a password.
            return UnreachableError(
                f"Nothing answers at {self.url} through the proxy in HTTPS_PROXY or ALL_PROXY. To "
                f"go around it, add {urlsplit(self.url).hostname} to NO_PROXY. If the server is "
                "down, `pulumi up` brings it back."
            )
        return UnreachableError(
            f"Nothing answers at {self.url}. If the server is down, `pulumi up` brings it back."
        )


def model_path(model: str, version: str = "") -> str:
    path = f"/v2/models/{quote(model, safe='')}"
    return f"{path}/versions/{quote(version, safe='')}" if version else path
