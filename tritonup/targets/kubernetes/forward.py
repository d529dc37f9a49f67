"""A deployment's ports on this computer's loopback, through the cluster's API server."""

import asyncio
import atexit
import itertools
import threading
import time
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar, cast

import aiohttp

from tritonup.errors import TritonupError, UnreachableError
from tritonup.front.companion import OUTPUT
from tritonup.ops.server import ServerAddress
from tritonup.targets.kubernetes import pods
from tritonup.targets.kubernetes.api import ClusterError, Json, name_of, refusal
from tritonup.targets.kubernetes.manifests import FRONT, PORTS, TRITON
from tritonup.targets.kubernetes.site import ClusterDeployment

_PROTOCOL = "v4.channel.k8s.io"
_DATA = b"\0"  # Each message starts with its channel. The other one carries an error.
_FRESH_SECONDS = 1
_CONNECT_SECONDS = 30
_T = TypeVar("_T")


class Chooser:
    """Takes the ready pods in turn, as the Service does. `sticky` keeps to one while it serves."""

    def __init__(self, site: ClusterDeployment, *, sticky: bool = False) -> None:
        self.site, self._lock, self._turns = site, threading.Lock(), itertools.count()
        service = site.cluster.get(f"services/{site.name}")
        self._sticky = sticky or bool(service and service["spec"]["sessionAffinity"] != "None")
        self._ready: list[Json] = []
        self._last, self._listed = "", float("-inf")

    def __call__(self) -> Json:
        with self._lock:
            if time.monotonic() - self._listed > _FRESH_SECONDS:
                self._ready = list(filter(pods.serves, self.site.pods()))
                self._listed = time.monotonic()
            if not self._ready:
                raise UnreachableError(
                    f"`{self.site.name}` has no ready pod in the namespace "
                    f"`{self.site.cluster.namespace}`. `tritonup status` says why."
                )
            kept = [pod for pod in self._ready if self._sticky and name_of(pod) == self._last]
            pod = kept[0] if kept else self._ready[next(self._turns) % len(self._ready)]
            self._last = name_of(pod)
            return pod


@contextmanager
def forwarded(site: ClusterDeployment, to: Json | Chooser) -> Iterator[ServerAddress]:
    """Pass each connection to one pod, or to the one that a chooser then names."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="forward", daemon=True)
    thread.start()

    def run(work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    relay = _Relay(site, to)
    try:
        yield ServerAddress.on_loopback(run(relay.open()))
    finally:
        run(relay.close())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def local_outputs(outputs: Mapping[str, Any], *, sticky: bool = False) -> dict[str, Any]:
    """A stack's outputs with addresses that work here, until this process ends."""
    key = (outputs["deploymentId"], sticky)
    with _opening:
        if key not in _open:
            site = ClusterDeployment.of(outputs)
            _open[key] = _held.enter_context(forwarded(site, Chooser(site, sticky=sticky)))
    server = _open[key]
    urls = {"httpUrl": server.http_url, "grpcUrl": server.grpc_url}
    if server.openai_url:
        urls[OUTPUT] = server.openai_url
    return {**outputs, **urls, "metricsUrl": server.metrics_url, "kubeContext": None}


_open: dict[tuple[str, bool], ServerAddress] = {}
_opening, _held = threading.Lock(), ExitStack()
atexit.register(_held.close)


class _Relay:
    def __init__(self, site: ClusterDeployment, to: Json | Chooser) -> None:
        self._cluster, self._to = site.cluster, to
        self._options = site.cluster.connection()
        self._servers: list[asyncio.Server] = []
        self._last_ports: dict[str, int] = {}

    async def open(self) -> list[int]:
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        # Later, a refusal could reach the caller only as a closed connection.
        await (await self._connect(PORTS[0])).close()
        for name in (*PORTS, FRONT) if FRONT in self._last_ports else PORTS:
            handle = partial(self._pass_on, name)
            self._servers.append(await asyncio.start_server(handle, "127.0.0.1", 0, backlog=1024))
        return [server.sockets[0].getsockname()[1] for server in self._servers]

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await self._session.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _route(self, port_name: str) -> tuple[str, dict[str, str]]:
        pod = self._to() if callable(self._to) else self._to
        ours = (one for one in pod["spec"]["containers"] if one["name"] in (TRITON, FRONT))
        ports = {port["name"]: port["containerPort"] for one in ours for port in one["ports"]}
        self._last_ports = ports
        if port_name not in ports:  # A rollout turns the front on or off.
            raise ClusterError(f"The pod {name_of(pod)} has no port `{port_name}`.")
        url = self._cluster.url(f"pods/{name_of(pod)}/portforward", ports=ports[port_name])
        return url, self._cluster.headers()

    async def _connect(self, port_name: str) -> aiohttp.ClientWebSocketResponse:
        url, headers = await asyncio.to_thread(self._route, port_name)
        options = {"protocols": [_PROTOCOL], "max_msg_size": 0, "heartbeat": 60, **self._options}
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                link = await self._session.ws_connect(url, headers=headers, **options)
                for _ in range(2):  # Each channel opens with the port's number.
                    await link.receive()
        except aiohttp.WSServerHandshakeError as error:
            raise refusal(error.status, "it forwards no port of the pod") from None
        except (aiohttp.ClientError, OSError):
            raise ClusterError(f"The cluster at {self._cluster.server} forwards no port.") from None
        return cast(aiohttp.ClientWebSocketResponse, link)

    async def _pass_on(
        self, port_name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        async def up() -> None:
            while chunk := await reader.read(1 << 16):
                await link.send_bytes(_DATA + chunk)

        async def down() -> None:
            async for message in link:
                if message.type != aiohttp.WSMsgType.BINARY or message.data[:1] != _DATA:
                    return
                writer.write(message.data[1:])
                await writer.drain()

        # The client sees the end of its connection, and its own retries apply.
        with suppress(TritonupError, asyncio.CancelledError), ExitStack() as stack:
            stack.callback(writer.close)
            link = await self._connect(port_name)
            ways = [asyncio.create_task(way()) for way in (up, down)]
            await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
            for way in ways:
                way.cancel()
            await asyncio.gather(*ways, return_exceptions=True)
            writer.close()
            await link.close()
