"""Carry a workload to a deployment, at as little cost to this computer as possible."""

import asyncio
import functools
import json
import ssl
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from queue import SimpleQueue
from typing import Any

import aiohttp
from requests.utils import select_proxy

from tritonup.bench.load import Reply, Send, Transport
from tritonup.bench.workload import Workload
from tritonup.client import Client, connect, protocol
from tritonup.client.http import model_path
from tritonup.errors import InferenceError, UnreachableError
from tritonup.http_session import proxies_for

_TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=10)
_PLAIN = Reply()


def transport_for(outputs: Mapping[str, Any], workload: Workload) -> Transport:
    """The way to the stack that has these outputs: the one that its clients take."""
    return functools.partial(_http if outputs.get("httpUrl") else _threads, outputs, workload)


def open_session(outputs: Mapping[str, Any]) -> aiohttp.ClientSession:
    """A session with the stack's key and CA, and no limit on its connections."""
    url, key, ca_cert = outputs["httpUrl"], outputs.get("apiKey"), outputs.get("caCert")
    trust = ssl.create_default_context(cadata=ca_cert) if ca_cert else True
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=trust),
        headers={"Authorization": f"Bearer {key}"} if key else {},
        proxy=select_proxy(url, proxies_for(url)),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=_TIMEOUT,
    )


@asynccontextmanager
async def _http(
    outputs: Mapping[str, Any], workload: Workload, concurrency: int
) -> AsyncIterator[Send]:
    workload, streams = workload.afresh(), workload.signature.decoupled
    route = "generate_stream" if streams else "infer"
    url = f"{outputs['httpUrl'].rstrip('/')}{model_path(workload.model)}/{route}"

    def encode(index: int) -> tuple[bytes, dict[str, str]]:
        if streams:
            return json.dumps(workload.stream_body(index)).encode(), {}
        tensors, parameters = workload.tensors(index), workload.request_parameters()
        body, size = protocol.encode_request(tensors, parameters, binary=True)
        return body, {} if size is None else {"Inference-Header-Content-Length": str(size)}

    cached = functools.cache(encode)
    repeats = not (workload.signature.stateful or workload.signature.generates_text)

    async def send(number: int) -> Reply:
        body, headers = cached(number % len(workload.inputs)) if repeats else encode(number)
        try:
            async with session.post(url, data=body, headers=headers, allow_redirects=False) as got:
                if got.status != 200:
                    reason = protocol.error_text(await got.read())
                    raise InferenceError(f"The server answered {got.status}: {reason}")
                if not streams:
                    await got.read()
                    return _PLAIN
                tally = _Tally(workload)
                async for event in protocol.event_source(got.content.iter_any()):
                    tally.add(protocol.responses_in(event))
                return tally.reply
        except (aiohttp.ClientError, TimeoutError) as error:
            reason = str(error) or f"no answer in {_TIMEOUT.total:.0f} s"
            raise UnreachableError(f"The call to {outputs['httpUrl']} failed: {reason}") from None

    async with open_session(outputs) as session:
        yield send


@asynccontextmanager
async def _threads(
    outputs: Mapping[str, Any], workload: Workload, concurrency: int
) -> AsyncIterator[Send]:
    """For SageMaker, whose SDK blocks. Each thread has a client, and so a connection."""
    workload = workload.afresh()
    idle: SimpleQueue[Client] = SimpleQueue()
    clients = [connect(outputs) for _ in range(concurrency)]
    for client in clients:
        idle.put(client)

    def call(number: int) -> Reply:
        client, tally = idle.get(), _Tally(workload)
        try:
            if workload.signature.decoupled:
                tally.add(client.stream(workload.model, workload.stream_body(number)))
            else:
                parameters = workload.request_parameters()
                client.infer(workload.model, workload.tensors(number), parameters=parameters)
        finally:
            idle.put(client)
        return tally.reply

    pool = ThreadPoolExecutor(concurrency)
    try:
        yield lambda number: asyncio.wrap_future(pool.submit(call, number))
    finally:
        pool.shutdown(cancel_futures=True)
        for client in clients:
            client.close()


class _Tally:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.reply = _PLAIN

    def add(self, responses: Iterable[Mapping[str, Any]]) -> None:
        for response in responses:
            if tokens := self._workload.tokens_in(response):
                first = self.reply.first_token_at or time.perf_counter()
                self.reply = Reply(self.reply.tokens + tokens, first)
