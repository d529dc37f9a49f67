"""The bodies of Triton's HTTP protocol, for any transport."""

from __future__ import annotations

import json
import struct
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tritonup.client.base import Tensors
from tritonup.client.errors import RefusedError, UndecodableError
from tritonup.errors import InferenceError, UnreachableError
from tritonup.lazy import LazyModule

if TYPE_CHECKING:
    import httpx2
    from numpy.typing import NDArray

_http, _utils = LazyModule("tritonclient.http"), LazyModule("tritonclient.utils")

_SEQUENCE_KEYS = ("sequence_id", "sequence_start", "sequence_end", "priority", "timeout")


def encode_request(
    inputs: Mapping[str, NDArray[Any]], parameters: Mapping[str, Any] | None, *, binary: bool
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON part when tensors follow that as bytes."""
    custom = dict(parameters or {})
    reserved = {key: custom.pop(key) for key in _SEQUENCE_KEYS if key in custom}
    try:
        tensors = []
        for name, array in inputs.items():
            array = array.astype(object) if array.dtype.kind == "U" else array
            datatype = _utils.np_to_triton_dtype(array.dtype)
            if datatype is None:
                raise InferenceError(f"`{name}` is {array.dtype}, and Triton has no such type.")
            tensor = _http.InferInput(name, list(array.shape), datatype)
            # JSON has no 16-bit floats.
            tensor.set_data_from_numpy(array, binary_data=binary or datatype in ("FP16", "BF16"))
            tensors.append(tensor)
        body, json_size = _http.InferenceServerClient.generate_request_body(
            tensors, parameters=custom or None, **reserved
        )
    except _utils.InferenceServerException as error:
        raise InferenceError(f"Cannot encode the request: {error.message()}") from None
    return bytes(body), json_size


def decode_response(body: bytes, json_size: int | None) -> Tensors:
    """The outputs in a response, whose JSON part is the whole when `json_size` is `None`."""
    try:
        result = _http.InferenceServerClient.parse_response_body(body, header_length=json_size)
        outputs = {output["name"]: output for output in result.get_response().get("outputs", ())}
    except (ValueError, KeyError, AttributeError, _utils.InferenceServerException):
        raise foreign(body) from None
    tensors = {}
    for name, output in outputs.items():
        try:
            tensors[name] = result.as_numpy(name)
        except (ValueError, KeyError, TypeError, struct.error, _utils.InferenceServerException):
            raise UndecodableError(
                f"Triton answered, but the data of `{name}` is not the {output.get('datatype')} "
                f"tensor of shape {output.get('shape')} that it announces. A Python model does "
                "that under a NumPy that is too new for its Triton, or in an environment that was "
                "packed for another Python. Require `numpy<2`, or run `tritonup check`."
            ) from None
    return tensors


def foreign(body: bytes) -> UnreachableError:
    """For an answer from something else, such as a proxy's sign-in page."""
    start = f"{body[:80]!r}{'…' * (len(body) > 80)}"
    return UnreachableError(f"Something other than Triton answered. The answer begins: {start}")


def error_text(body: bytes) -> str:
    """The reason in an error response."""
    try:
        # A stream that fails at once still sends its reason as an event.
        error = json.loads(body.removeprefix(b"data:"))["error"]
        return str(error.get("message", error) if isinstance(error, dict) else error)
    except (ValueError, KeyError, TypeError):
        return body[:300].decode(errors="replace").strip() + "…" * (len(body) > 300)


def server_sent_events(chunks: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """The responses in a stream. An error can arrive among them, after a status of 200."""
    last = b"\n"

    def watched() -> Iterator[bytes]:
        nonlocal last
        for chunk in chunks:
            last = chunk.rstrip(b" \t\r") or last
            yield chunk
        if not last.endswith(b"\n"):
            raise UnreachableError("The answer broke off in the middle. Send the request again.")
        yield b"\n\n"

    return (response for event in event_source(watched()) for response in responses_in(event))


def event_source(chunks: Iterable[bytes] | AsyncIterable[bytes]) -> httpx2.EventSource:
    import httpx2  # Slow to import, and only language models stream.

    # As Latin-1, so that bytes which are not UTF-8 arrive as they are.
    headers = {"Content-Type": "text/event-stream; charset=latin-1"}
    request = httpx2.Request("POST", "/")
    response = httpx2.Response(200, headers=headers, content=chunks, request=request)
    return httpx2.EventSource(response, max_event_size=None)


def responses_in(event: httpx2.ServerSentEvent) -> Iterator[dict[str, Any]]:
    return map(_response, event.data.encode("latin-1").splitlines())


def _response(data: bytes) -> dict[str, Any]:
    try:
        event: dict[str, Any] = json.loads(data.decode(errors="backslashreplace"))
    except ValueError:
        raise InferenceError(
            "The model streamed a value that JSON cannot carry. Call it over gRPC."
        ) from None
    # A model may have an output named `error`. A response names its model, and a failure does not.
    if "error" in event and "model_name" not in event:
        raise RefusedError(str(event["error"]))
    return event
