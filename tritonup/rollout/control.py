"""Triton's model control, over gRPC: over HTTP a load stalls the other requests."""

import time
from typing import Any, Protocol, Self

from google.protobuf import json_format
from tritonclient.grpc import InferenceServerClient
from tritonclient.utils import InferenceServerException

from tritonup.errors import DeployError
from tritonup.triton_log import load_error

_UNLOAD_SECONDS = 120


class Control(Protocol):
    """What a swap asks of Triton. A failure raises `DeployError`."""

    def load(self, name: str, config: Any = None) -> None:
        """Load or reload a model, with this `ModelConfig` in place of its file's."""

    def unload(self, name: str) -> None:
        """Unload a model, if it is loaded."""


class NoVerdictError(DeployError):
    """A load was cut off, and may still be going on. Only a restart gives a known state."""


class GrpcControl:
    """The `Control` of the Triton at `address`, which is host:port."""

    def __init__(self, address: str, *, load_seconds: float) -> None:
        self._client = InferenceServerClient(address, channel_args=[("grpc.enable_http_proxy", 0)])
        self._load_seconds = load_seconds

    def load(self, name: str, config: Any = None) -> None:
        override = config and json_format.MessageToJson(config, preserving_proto_field_name=True)
        try:
            self._client.load_model(name, config=override, client_timeout=self._load_seconds)
        except InferenceServerException as error:
            if error.status() == "StatusCode.DEADLINE_EXCEEDED":
                raise NoVerdictError(
                    f"`{name}` did not load in {self._load_seconds:.0f} s. If it needs longer, "
                    "raise `loadTimeout`."
                ) from None
            if not self._answers():
                raise NoVerdictError(f"Triton went away while it loaded `{name}`.") from None
            reason = load_error(error.message())
            raise DeployError(f"Triton could not load `{name}`:\n{reason}") from None

    def unload(self, name: str) -> None:
        deadline = time.monotonic() + _UNLOAD_SECONDS
        try:
            self._client.unload_model(name, client_timeout=_UNLOAD_SECONDS)
            # It goes on after the answer, until the model's last request has ended.
            while self._state(name) == "UNLOADING" and time.monotonic() < deadline:
                time.sleep(0.1)
        except InferenceServerException as error:
            raise NoVerdictError(f"Triton could not unload `{name}`: {error.message()}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.close()

    def _state(self, name: str) -> str:
        models = self._client.get_model_repository_index(client_timeout=30).models
        return min((m.state for m in models if m.name == name), key="UNLOADING".__ne__, default="")

    def _answers(self) -> bool:
        try:
            return bool(self._client.is_server_live(client_timeout=30))
        except InferenceServerException:
            return False
