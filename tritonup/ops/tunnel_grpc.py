"""Plain gRPC in, and TLS with the key out. Messages pass as bytes."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import grpc

from tritonup.ops.server import ServerAddress

_ANY_SIZE = (("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1))
# A dead link would otherwise hold a call that has no deadline for ever.
_PINGS = (("grpc.keepalive_time_ms", 30_000), ("grpc.http2.max_pings_without_data", 0))
_STREAMS = ("/inference.GRPCInferenceService/ModelStreamInfer",)
_NOT_PASSED = ("authorization", "user-agent", "accept-encoding", "grpc-")


@asynccontextmanager
async def relay(server: ServerAddress, addresses: Sequence[str], port: int) -> AsyncIterator[None]:
    """Pass the calls that arrive at `port` on to the server's gRPC port."""
    trust = grpc.ssl_channel_credentials((server.ca_cert or "").encode() or None)
    options = (
        *_ANY_SIZE,
        ("grpc.enable_http_proxy", int(bool(server.proxies))),
        ("grpc.max_reconnect_backoff_ms", 2000),
    )
    if server.http_url.startswith("https:"):
        channel = grpc.aio.secure_channel(server.grpc_url, trust, (*options, *_PINGS))
    else:  # A cluster's ports, already on this computer's loopback. Triton hangs up on idle pings.
        channel = grpc.aio.insecure_channel(server.grpc_url, options)
    async with channel:
        # With gRPC's default, two tunnels would share a port and take turns.
        front = grpc.aio.server(
            handlers=[_Relay(channel, server.api_key)],
            options=(*_ANY_SIZE, ("grpc.so_reuseport", 0)),
        )
        for address in addresses:
            try:
                front.add_insecure_port(
                    f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
                )
            except RuntimeError:
                raise OSError(f"cannot listen on port {port}") from None
        await front.start()
        try:
            yield
        finally:
            await front.stop(None)


class _Relay:
    """A `grpc.GenericRpcHandler` for every method. The gateway decides which of them pass."""

    def __init__(self, channel: Any, api_key: str | None) -> None:
        self._channel = channel
        self._key = [("authorization", f"Bearer {api_key}")] if api_key else []

    def service(self, details: Any) -> Any:
        async def unary(request: bytes, context: Any) -> Any:
            try:
                return await self._channel.unary_unary(details.method)(request, **self._as(context))
            except grpc.aio.AioRpcError as error:
                await context.abort(error.code(), error.details() or "")

        async def stream(requests: AsyncIterator[bytes], context: Any) -> AsyncIterator[bytes]:
            call = self._channel.stream_stream(details.method)(requests, **self._as(context))
            try:
                async for response in call:
                    yield response
            except grpc.aio.AioRpcError as error:
                await context.abort(error.code(), error.details() or "")
            finally:
                call.cancel()

        if details.method in _STREAMS:
            return grpc.stream_stream_rpc_method_handler(stream)
        return grpc.unary_unary_rpc_method_handler(unary)

    def _as(self, context: Any) -> dict[str, Any]:
        """The caller's metadata and deadline."""
        given = context.invocation_metadata() or ()
        passed = [(name, value) for name, value in given if not name.startswith(_NOT_PASSED)]
        return {"metadata": (*passed, *self._key), "timeout": context.time_remaining()}
