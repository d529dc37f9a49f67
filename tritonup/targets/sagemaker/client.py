"""A client of a SageMaker endpoint, which signs its requests with the caller's AWS credentials."""

import json
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Self

import urllib3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ReadTimeoutError
from numpy.typing import NDArray

from tritonup.aws import error_code, new_session
from tritonup.client import protocol
from tritonup.client.base import Client, Tensors
from tritonup.client.errors import RefusedError, TooSlowError
from tritonup.client.signature import Signature
from tritonup.errors import InferenceError, UnreachableError, suggest
from tritonup.retry import attempts
from tritonup.targets.sagemaker.account import advice
from tritonup.targets.sagemaker.signatures import from_text

MOST_BYTES = 6_291_456
_JSON = "application/json"
_BINARY = "application/vnd.sagemaker-triton.binary+json;json-header-size="
# SageMaker gives a model 60 s. Only what ran nothing is retried, since a model may keep state.
_CONFIG = Config(
    connect_timeout=10, read_timeout=70, retries={"total_max_attempts": 1}, max_pool_connections=256
)
_RAN_NOTHING = ("ModelNotReadyException", "ThrottlingException")
_LOAD_SECONDS = 420  # A multi-model endpoint loads a model on its first call, for up to 360 s.


class SageMakerClient(Client):
    """`signatures` has each model's `config.pbtxt`, since no route of an endpoint tells it."""

    def __init__(
        self,
        endpoint_name: str,
        *,
        region: str,
        signatures: Mapping[str, str],
        target_models: Mapping[str, str] | None = None,
        profile: str | None = None,
    ) -> None:
        self.endpoint_name = endpoint_name
        self._region, self._profile = region, profile
        self._signatures = signatures
        self._target_models = target_models or {}
        self._made: Any = None
        self._making = threading.Lock()

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, Any]) -> Self:
        """A client for the stack that has these outputs."""
        if not outputs.get("signatures"):
            raise UnreachableError("The stack's last `pulumi up` did not finish. Run it again.")
        return cls(
            outputs["endpointName"],
            region=outputs["region"],
            signatures=outputs["signatures"],
            target_models=outputs.get("targetModels"),
            profile=outputs.get("awsProfile"),
        )

    def signature(self, model: str, *, version: str = "") -> Signature:
        if model not in self._signatures:
            raise InferenceError(
                f"The endpoint has no model `{model}` to call, only "
                f"{', '.join(sorted(self._signatures))}.{suggest(model, self._signatures)}"
            )
        if version:
            raise InferenceError(
                "SageMaker always calls a model's latest version. Leave the version out, and "
                "choose one with `version_policy` in config.pbtxt."
            )
        return _parsed(self._signatures[model])

    def infer(
        self,
        model: str,
        inputs: Mapping[str, NDArray[Any]],
        *,
        version: str = "",
        parameters: Mapping[str, Any] | None = None,
        binary: bool = True,
    ) -> Tensors:
        if self.signature(model, version=version).decoupled:
            raise InferenceError(f"`{model}` streams its answers. Use `generate` or `stream`.")
        body, json_size = protocol.encode_request(inputs, parameters, binary=binary)
        content_type = _JSON if json_size is None else f"{_BINARY}{json_size}"
        return self._invoke(self._request(model, body, content_type))

    def stream(
        self, model: str, body: Mapping[str, Any], *, version: str = ""
    ) -> Iterator[dict[str, Any]]:
        if not self.signature(model, version=version).decoupled:
            raise InferenceError(f"On SageMaker, `{model}` takes only tensors. Use `infer`.")
        return self._stream(self._request(model, json.dumps(dict(body)).encode(), _JSON))

    def close(self) -> None:
        with self._making:
            runtime, self._made = self._made, None
        if runtime:
            runtime.close()

    @property
    def _runtime(self) -> Any:
        with self._making:
            if self._made is None:
                session = new_session(self._region, self._profile)
                self._made = session.client("sagemaker-runtime", config=_CONFIG)
            return self._made

    def _request(self, model: str, body: bytes, content_type: str) -> dict[str, Any]:
        if len(body) > MOST_BYTES:
            smaller = "a smaller batch" + (", or binary tensors" if content_type == _JSON else "")
            raise InferenceError(
                f"The request has {len(body):,} bytes, and SageMaker takes at most "
                f"{MOST_BYTES:,}. Send {smaller}."
            )
        request = {"EndpointName": self.endpoint_name, "ContentType": content_type, "Body": body}
        return request | (
            {"TargetModel": self._target_models[model]} if self._target_models else {}
        )

    def _invoke(self, request: dict[str, Any]) -> Tensors:
        with self._translated():
            for attempt in attempts(
                _ran_nothing, seconds=_LOAD_SECONDS, pause=0.2, longest_pause=5
            ):
                with attempt:
                    response = self._runtime.invoke_endpoint(**request)
            content = response["Body"].read()
        size = re.search(r"json-header-size=([0-9]+)", response.get("ContentType", ""))
        return protocol.decode_response(content, int(size[1]) if size else None)

    def _stream(self, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
        with self._translated():
            events = self._runtime.invoke_endpoint_with_response_stream(**request)["Body"]
            try:
                parts = (
                    event["PayloadPart"]["Bytes"] for event in events if "PayloadPart" in event
                )
                yield from protocol.server_sent_events(parts)
            finally:
                events.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            if error_code(error) == "ModelError":
                original = error.response.get("OriginalMessage") or str(error)
                reason = protocol.error_text(original.encode())
                status = error.response.get("OriginalStatusCode") or 0
                raise RefusedError(f"The server answered: {reason}", status) from None
            if re.search(r"Endpoint \S+ of account \d+ not found", str(error)):
                raise UnreachableError(
                    f"The endpoint {self.endpoint_name} is not there, perhaps because a limit "
                    "ended it. `pulumi up` brings it back."
                ) from None
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            # Throttling has status 400.
            raise RefusedError(advice(error), 429 if _ran_nothing(error) else status) from None
        except ReadTimeoutError:
            raise TooSlowError(f"The endpoint {self.endpoint_name} gave no answer.") from None
        except (BotoCoreError, urllib3.exceptions.HTTPError) as error:
            raise UnreachableError(
                f"Could not call the endpoint {self.endpoint_name}. {advice(error)}"
            ) from None


def _ran_nothing(error: BaseException) -> bool:
    return isinstance(error, ClientError) and error_code(error) in _RAN_NOTHING


@lru_cache(maxsize=256)
def _parsed(config_text: str) -> Signature:
    return Signature.from_config(from_text(config_text))


class ValidatingClient(SageMakerClient):
    """Builds and judges each request, and sends none."""

    def _invoke(self, request: dict[str, Any]) -> Tensors:
        return {}

    def _stream(self, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
        return iter(())
