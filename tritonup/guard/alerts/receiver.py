"""Answer senders at once, and tear down afterwards, one alert at a time."""

import asyncio
import logging
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from aiohttp import web

from tritonup.errors import TritonupError
from tritonup.guard.alerts.alert import Alert, RejectedAlertError, one_line
from tritonup.guard.alerts.journal import Journal
from tritonup.guard.errors import GuardError
from tritonup.progress import OnProgress

MOST_BYTES = 1 << 20
_LONGEST_PAUSE_SECONDS = 120
_SECONDS = 10
# aiohttp would log the line of a request that it cannot parse, and that may hold the secret.
_QUIET = logging.Logger(__name__, logging.CRITICAL)

AlertSource = Callable[[Mapping[str, str], bytes, float], list[Alert]]
"""Takes the headers in lower case, the body and the time. Raises `RejectedAlertError`."""


class Receiver(socketserver.ThreadingTCPServer):
    """`sources` are by path. An alert for which `tear_down` raises is tried again.

    The base class only holds the socket, on which aiohttp answers.
    """

    allow_reuse_address = True
    request_queue_size = 64

    def __init__(
        self,
        address: tuple[str, int],
        sources: Mapping[str, AlertSource],
        journal: Journal,
        tear_down: Callable[[Alert], None],
        report: OnProgress,
    ) -> None:
        self.sources, self.report = sources, report
        self._journal, self._tear_down = journal, tear_down
        self._news, self._stopping, self._closed = threading.Event(), threading.Event(), False
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, socketserver.BaseRequestHandler)
        threading.Thread(target=self._work, daemon=True).start()

    def accept(self, alerts: list[Alert]) -> tuple[HTTPStatus, str]:
        new = [alert for alert in alerts if self._journal.add(alert)]
        if not new:
            return HTTPStatus.OK, "a duplicate"
        self._news.set()
        return HTTPStatus.ACCEPTED, f"accepted: {new[0].reason}"

    def serve_forever(self, poll_interval: float = 0.5) -> None:
        async def serve() -> None:
            options: Any = {
                "keepalive_timeout": _SECONDS,
                "auto_decompress": False,
                "logger": _QUIET,
            }
            runner = web.ServerRunner(web.Server(self._answer, access_log=None, **options))
            await runner.setup()
            await web.SockSite(runner, listener).start()
            while not self._stopping.is_set():
                await asyncio.sleep(poll_interval)
            await runner.cleanup()

        with self.socket.dup() as listener:
            asyncio.run(serve())

    def shutdown(self) -> None:
        self._stopping.set()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        path = request.path.rstrip("/")
        if request.method != "POST":
            return web.json_response(
                {"result": "listening"}, status=200 if path == "/health" else 404
            )
        try:
            status, said = await self._take(request, path)
        except RejectedAlertError as refusal:
            status, said = refusal.status, str(refusal)
        except GuardError as error:
            self.report(str(error))
            status, said = HTTPStatus.SERVICE_UNAVAILABLE, "the alert could not be stored"
        self.report(f"{request.remote} {one_line(path)} {status.value}: {said}")
        return web.json_response({"result": said}, status=status)

    async def _take(self, request: web.BaseRequest, path: str) -> tuple[HTTPStatus, str]:
        if (request.content_length or 0) > MOST_BYTES:  # aiohttp has the same limit as it reads.
            raise RejectedAlertError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "the body is over 1 MiB")
        body = await asyncio.wait_for(request.read(), _SECONDS)
        if not (source := self.sources.get(path)):
            raise RejectedAlertError(HTTPStatus.NOT_FOUND, "no source of alerts has this path")
        headers = {name.lower(): value for name, value in request.headers.items()}
        return await asyncio.to_thread(lambda: self.accept(source(headers, body, time.time())))

    def server_close(self) -> None:
        self._closed = True
        self._news.set()
        super().server_close()

    def _work(self) -> None:
        pause = 1
        while not self._closed:
            self._news.clear()
            pause = 1 if self._drain() else min(pause * 2, _LONGEST_PAUSE_SECONDS)
            self._news.wait(None if pause == 1 else pause)

    def _drain(self) -> bool:
        try:
            return all([self._handle(alert) for alert in self._journal.pending()])  # noqa: C419
        except GuardError as error:
            self.report(str(error))
            return False

    def _handle(self, alert: Alert) -> bool:
        try:
            self._tear_down(alert)
        except Exception as error:  # Whatever it is, this thread must live to try again.
            said = error if isinstance(error, TritonupError) else repr(error)
            self.report(f"The teardown failed, and will be tried again: {said}")
            return False
        self._journal.finish(alert)
        return True
