"""`tritonup tunnel`: a deployment at localhost, for clients that know no TLS and no key."""

import asyncio
import signal
from contextlib import suppress
from typing import Annotated

import typer

from tritonup.errors import UnreachableError
from tritonup.ops.running import Running
from tritonup.ops.server import Reader, ServerAddress, reading
from tritonup.ops.tunnel import front_offset, open_tunnel, require_free
from tritonup.stack import Stack
from tritonup.targets import Feature
from tritonup_cli.ops.interrupt import until_stopped
from tritonup_cli.options import StackOption

_CHECK_SECONDS = 10
_RECONNECT_SECONDS = 300
_STATES = {
    200: "The server answers.",
    401: "The server refuses this key. If it was rotated, start the tunnel again.",
    403: "This computer's address is not in `allowedCidrs` now. Start the tunnel again.",
    None: "The server does not answer. `tritonup status` says why.",
}


def tunnel(
    stack: StackOption = None,
    port: Annotated[
        int,
        typer.Option(min=1024, max=65533, help="For HTTP; gRPC and metrics get the next two."),
    ] = 8000,
) -> None:
    """Bring a host's or a cluster's Triton to localhost:8000-8002 until Ctrl-C, for any client.

    It adds TLS and the key for any program on this computer, but not for web pages.

    Model control stays closed. Inferences count as use for `idleTimeout`; an open tunnel does not.
    """
    running = Running.of(Stack.find(stack))
    running.require_feature(Feature.TUNNEL)
    direct = running.require("httpUrl")
    if direct.startswith("http://127.0.0.1:"):
        typer.echo(f"The `{running.target}` target needs no tunnel. It listens here already:")
        _show(ServerAddress.from_outputs(running.outputs))
        return
    require_free(port, max(3, front_offset(ServerAddress.from_outputs(running.outputs)) + 1))
    with until_stopped():
        wait = 0
        while True:
            with running.reach(wait=wait) as server:
                by_ssh = bool(server.api_key) and server.http_url != direct
                if not asyncio.run(_serve(server, port, by_ssh=by_ssh)):
                    return
            typer.echo("Lost the SSH connection; trying again.", err=True)
            wait = _RECONNECT_SECONDS


async def _serve(server: ServerAddress, port: int, *, by_ssh: bool) -> bool:
    """Until a signal comes. Returns whether a lost SSH connection ended it instead."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with open_tunnel(server, port):
        typer.echo(f"The tunnel is open{', through SSH' if by_ssh else ''}. Ctrl-C closes it.")
        http, grpc, metrics = (f"localhost:{port + n}" for n in range(3))
        openai = server.openai_url and f"http://localhost:{port + front_offset(server)}/v1"
        _show(ServerAddress(f"http://{http}", grpc, f"http://{metrics}/metrics", openai_url=openai))
        with reading(server) as reader:
            known: int | None = 200
            while not stop.is_set():
                state = await asyncio.to_thread(_state, reader)
                if state is None and by_ssh:
                    return not stop.is_set()
                if state != known:
                    typer.echo(_STATES.get(state, "Triton is starting, or has stopped."), err=True)
                known = state
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), _CHECK_SECONDS)
    return False


def _state(reader: Reader) -> int | None:
    try:
        return reader.liveness().status_code
    except UnreachableError:
        return None


def _show(server: ServerAddress) -> None:
    openai = f"  OpenAI   {server.openai_url}\n" if server.openai_url else ""
    typer.echo(
        f"  HTTP     {server.http_url}\n  gRPC     {server.grpc_url}\n{openai}"
        f"  Metrics  {server.metrics_url}"
    )
