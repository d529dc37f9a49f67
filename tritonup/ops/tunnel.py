"""A gateway's three ports on this computer's loopback, without TLS or key.

It ends at the gateway and not at Triton. So model control stays out of reach, and the cost guard
sees its inferences as it sees all others.
"""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from tritonup.errors import TritonupError
from tritonup.front.companion import PORT_OFFSET
from tritonup.ops import tunnel_grpc, tunnel_http
from tritonup.ops.server import ServerAddress

_ADVICE = "Stop what uses it, such as the `local` stack, or pick other ports with --port FIRST."


def front_offset(server: ServerAddress) -> int:
    """Where a tunnel has the OpenAI front: behind a gateway, that shares the HTTP port."""
    return 0 if server.openai_url in (None, f"{server.http_url}/v1") else PORT_OFFSET


def require_free(port: int, count: int = 3) -> None:
    if port + count > 65536:
        raise TritonupError(f"The tunnel needs {count} ports in a row. Pick a lower --port.")
    for number in range(port, port + count):
        for address in _loopback():
            try:
                _listen(address, number).close()
            except OSError as error:
                cause = str(error.strerror).partition(" (")[0]
                raise TritonupError(f"Cannot listen on port {number}: {cause}. {_ADVICE}") from None


@asynccontextmanager
async def open_tunnel(server: ServerAddress, port: int) -> AsyncIterator[None]:
    """HTTP at `port`, gRPC at the next, and metrics at the one after."""
    addresses = _loopback()
    async with AsyncExitStack() as relays:
        try:
            for relay in (
                tunnel_http.relay(server, server.http_url, addresses, port),
                tunnel_grpc.relay(server, addresses, port + 1),
                tunnel_http.relay(server, server.metrics_url, addresses, port + 2),
            ):
                await relays.enter_async_context(relay)
            if server.openai_url and (offset := front_offset(server)):
                relay = tunnel_http.relay(server, server.openai_url, addresses, port + offset)
                await relays.enter_async_context(relay)
        except OSError as error:
            raise TritonupError(f"The tunnel did not open: {error}. {_ADVICE}") from None
        yield


def _loopback() -> tuple[str, ...]:
    """`localhost` means either, and some clients try only one."""
    try:
        _listen("::1", 0).close()
    except OSError:
        return ("127.0.0.1",)
    return ("127.0.0.1", "::1")


def _listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family)
