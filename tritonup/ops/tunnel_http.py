"""Plain HTTP in, and TLS with the key out."""

import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from tritonup.ops.server import ServerAddress
from tritonup.web_pages import from_a_web_page

_NOT_PASSED = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"),
    *("host", "authorization", "proxy-authorization", "proxy-connection"),
}
_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=3600)  # As long as the gateway waits.


@asynccontextmanager
async def relay(
    server: ServerAddress, url: str, addresses: Sequence[str], port: int
) -> AsyncIterator[None]:
    """Pass what arrives at `port` on to the host and port of `url`."""
    origin, proxy = str(URL(url).origin()), server.proxies.get("https")
    trust = ssl.create_default_context(cadata=server.ca_cert)
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=trust, limit=0),
        timeout=_TIMEOUT,
        auto_decompress=False,
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
        cookie_jar=aiohttp.DummyCookieJar(),
    )

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        if from_a_web_page(request.headers):
            return _refusal(403, "The tunnel serves programs at localhost, and no web pages.")
        if not (path := request.rel_url.raw_path_qs).startswith("/"):
            return _refusal(400, "The path must start with a slash.")
        headers = _passed(request.headers)
        if server.api_key:
            headers["Authorization"] = f"Bearer {server.api_key}"
        response = web.StreamResponse()
        try:
            if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            async with session.request(
                request.method,
                URL(origin + path, encoded=True),
                headers=headers,
                data=request.content if request.body_exists else None,
                allow_redirects=False,
                proxy=proxy,
            ) as answer:
                response.set_status(answer.status)
                response.headers.extend(_passed(answer.headers))
                await response.prepare(request)
                async for piece in answer.content.iter_any():
                    await response.write(piece)
        except (aiohttp.ClientError, OSError):
            if not response.prepared:
                return _refusal(502, "The tunnel gets no answer. `tritonup status` says why.")
            if request.transport:  # So that half an answer does not pass for a whole one.
                request.transport.abort()
        return response

    # Cancelling the handler passes a client's leaving on to Triton.
    front = web.Server(handle, handler_cancellation=True, auto_decompress=False, access_log=None)
    runner = web.ServerRunner(front, shutdown_timeout=0.1)
    async with session:
        await runner.setup()
        try:
            for address in addresses:
                await web.TCPSite(runner, address, port, backlog=1024).start()
            yield
        finally:
            with suppress(TimeoutError):
                await runner.cleanup()


def _passed(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict((k, v) for k, v in headers.items() if k.lower() not in _NOT_PASSED)


def _refusal(status: int, reason: str) -> web.Response:
    return web.json_response({"error": reason}, status=status)
