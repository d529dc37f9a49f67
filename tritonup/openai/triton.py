"""Triton's gRPC port. Every token passes through here, so it uses the bare messages."""

import asyncio
import struct
from collections.abc import AsyncGenerator, Awaitable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import grpc
import numpy as np
from google.protobuf import json_format
from numpy.typing import NDArray
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import deserialize_bytes_tensor, triton_to_np_dtype

from tritonup.client.signature import Signature
from tritonup.openai.errors import ApiError, failed, invalid, unavailable
from tritonup.openai.upstream import Piece, not_loaded, refusal

_DESCRIBE_SECONDS, _ANSWER_SECONDS = 10, 3600
_LENGTH = struct.Struct("<I")
_OPTIONS = {
    "grpc.max_send_message_length": -1,
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    # So that a Triton that has restarted is found at once.
    "grpc.initial_reconnect_backoff_ms": 200,
    "grpc.max_reconnect_backoff_ms": 500,
}


class Triton:
    def __init__(self, address: str) -> None:
        self._channel = grpc.aio.insecure_channel(address, list(_OPTIONS.items()))
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)
        # A stream for each request, since gRPC cancels only whole streams.
        self._stream = self._channel.unary_stream(
            "/inference.GRPCInferenceService/ModelStreamInfer",
            request_serializer=service_pb2.ModelInferRequest.SerializeToString,
            response_deserializer=service_pb2.ModelStreamInferResponse.FromString,
        )

    async def close(self) -> None:
        await self._channel.close()

    async def describe(self, model: str) -> tuple[Signature, int | None]:
        try:
            config = await self._stub.ModelConfig(
                service_pb2.ModelConfigRequest(name=model), timeout=_DESCRIBE_SECONDS
            )
            about = await self._stub.ModelMetadata(
                service_pb2.ModelMetadataRequest(name=model), timeout=_DESCRIBE_SECONDS
            )
        except grpc.aio.AioRpcError as error:
            raise _explained(model, error) from None
        fields = json_format.MessageToDict(config.config, preserving_proto_field_name=True)
        return Signature.from_config(fields), max(map(int, about.versions), default=None)

    async def generate(
        self, model: str, inputs: Mapping[str, str | bool]
    ) -> AsyncGenerator[Piece, None]:
        request = service_pb2.ModelInferRequest(model_name=model)
        for name, value in inputs.items():
            is_text = isinstance(value, str)
            request.inputs.add(name=name, datatype="BYTES" if is_text else "BOOL", shape=[1])
            raw = _strings([value.encode()]) if isinstance(value, str) else bytes([value])
            request.raw_input_contents.append(raw)
        # The portable backend then forgives no more than NVIDIA's, which ignores this.
        request.parameters["tritonup_strict"].bool_param = True
        call = self._stream(request, timeout=_ANSWER_SECONDS)
        try:
            while (message := await call.read()) is not grpc.aio.EOF:
                if message.error_message:
                    raise refusal(model, message.error_message)
                response = message.infer_response
                if names := [output.name for output in response.outputs]:
                    yield _piece(dict(zip(names, response.raw_output_contents, strict=True)))
        except grpc.aio.AioRpcError as error:
            raise _explained(model, error) from None
        finally:
            call.cancel()

    async def infer(
        self,
        model: str,
        inputs: Mapping[str, tuple[Sequence[int], Sequence[bytes]]],
        output: str,
        parameters: Mapping[str, str],
    ) -> NDArray[Any]:
        request = service_pb2.ModelInferRequest(model_name=model)
        for name, (shape, values) in inputs.items():
            request.inputs.add(name=name, datatype="BYTES", shape=shape)
            request.raw_input_contents.append(_strings(values))
        request.outputs.add(name=output)
        for name, value in parameters.items():
            request.parameters[name].string_param = value
        try:
            response = await _uncancelled(self._stub.ModelInfer(request, timeout=_ANSWER_SECONDS))
        except grpc.aio.AioRpcError as error:
            raise _explained(model, error) from None
        if not response.raw_output_contents:
            raise failed(f"`{model}` gave no `{output}`. Correct its code.")
        kind, raw = response.outputs[0].datatype, response.raw_output_contents[0]
        if kind == "BYTES":
            return np.asarray(deserialize_bytes_tensor(raw))
        return np.frombuffer(raw, triton_to_np_dtype(kind))


async def _uncancelled(call: Awaitable[Any]) -> Any:
    """A cancellation that meets the answer crashes Triton 2.51, so it waits for the call's end."""
    answer = asyncio.ensure_future(call)
    try:
        return await asyncio.shield(answer)
    except asyncio.CancelledError:
        ended = asyncio.gather(answer, return_exceptions=True)
        while not ended.done():
            with suppress(asyncio.CancelledError):
                await asyncio.shield(ended)
        raise


def _strings(values: Sequence[bytes]) -> bytes:
    return b"".join(part for value in values for part in (_LENGTH.pack(len(value)), value))


def _piece(raw: Mapping[str, bytes]) -> Piece:
    """Each tensor has one element, and a string starts with its length."""
    finish = raw.get("finish_reason", b"")[4:]
    return Piece(
        raw.get("text_output", b"")[4:].decode(errors="replace"),
        None if finish in (b"None", b"") else finish.decode(),
        int.from_bytes(raw.get("num_output_tokens", b""), "little"),
        int.from_bytes(raw.get("num_input_tokens", b""), "little"),
        raw.get("logprobs", b"")[4:],
    )


def _explained(model: str, error: Any) -> ApiError:
    code, details = error.code(), error.details() or ""
    if code == grpc.StatusCode.INVALID_ARGUMENT:
        return invalid(None, details)
    if code == grpc.StatusCode.NOT_FOUND:
        return not_loaded(model)
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return ApiError(504, "timeout", f"`{model}` gave no answer in time. See `tritonup status`.")
    if "maximum queue size" in details or "timeout expired" in details:
        return ApiError(429, "overloaded", f"The queue of `{model}` is full. Try again shortly.")
    if (known := refusal(model, details)).status == 503:
        return known
    if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return unavailable("Triton does not answer now. Try again, or see `tritonup status`.")
    return known
