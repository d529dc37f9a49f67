"""Answer senders at once, and tear down afterwards, one alert at a time."""

import json
import re
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from tritonup.errors import TritonupError
from tritonup.guard.alerts.alert import Alert, RefusedError, one_line
from tritonup.guard.alerts.journal import Journal
from tritonup.guard.errors import GuardError
from tritonup.progress import Report

MOST_BYTES = 1 << 20
_LONGEST_PAUSE_SECONDS = 120

Source = Callable[[Mapping[str, str], bytes, float], list[Alert]]
"""Takes the headers, with names in lower case, the body and the time. Raises `RefusedError`."""


class Receiver(socketserver.ThreadingTCPServer):
    """`sources` are by path. An alert for which `tear_down` raises is tried again."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(
        self,
        address: tuple[str, int],
        sources: Mapping[str, Source],
        journal: Journal,
        tear_down: Callable[[Alert], None],
        report: Report,
    ) -> None:
        self.sources, self.report = sources, report
        self._journal, self._tear_down = journal, tear_down
        self._news, self._closed = threading.Event(), False
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, _Handler)
        threading.Thread(target=self._work, daemon=True).start()

    def accept(self, alerts: list[Alert]) -> tuple[HTTPStatus, str]:
        new = [alert for alert in alerts if self._journal.add(alert)]
        if not new:
            return HTTPStatus.OK, "a duplicate"
        self._news.set()
        return HTTPStatus.ACCEPTED, f"accepted: {new[0].reason}"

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


class _Handler(BaseHTTPRequestHandler):
    server: Receiver
    timeout = 10

    def do_POST(self) -> None:
        path = self.path.partition("?")[0].rstrip("/")
        try:
            body = self._body()
            if path not in self.server.sources:
                raise RefusedError(HTTPStatus.NOT_FOUND, "no source of alerts has this path")
            headers = {name.lower(): value for name, value in self.headers.items()}
            status, said = self.server.accept(self.server.sources[path](headers, body, time.time()))
        except RefusedError as refusal:
            status, said = refusal.status, str(refusal)
        except GuardError as error:
            self.server.report(str(error))
            status, said = HTTPStatus.SERVICE_UNAVAILABLE, "the alert could not be stored"
        self.server.report(f"{self.client_address[0]} {one_line(path)} {status.value}: {said}")
        self._answer(status, said)

    def do_GET(self) -> None:
        healthy = self.path == "/health"
        self._answer(HTTPStatus.OK if healthy else HTTPStatus.NOT_FOUND, "listening")

    def log_message(self, format: str, *args: Any) -> None:
        """`do_POST` reports for itself."""

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch("[0-9]{1,18}", length):
            raise RefusedError(HTTPStatus.LENGTH_REQUIRED, "Content-Length is missing")
        if int(length) > MOST_BYTES:
            raise RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "the body is over 1 MiB")
        return self.rfile.read(int(length))

    def _answer(self, status: HTTPStatus, said: str) -> None:
        body = json.dumps({"result": said}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
