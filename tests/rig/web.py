"""The HTTP server under the rig's stand-ins."""

import json
import socketserver
import ssl
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import BinaryIO


@dataclass
class Reply:
    status: int = 200
    body: bytes | dict | list | BinaryIO = b""  # A stream needs a Content-Length in `headers`.
    headers: dict[str, str] = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = 300
    disable_nagle_algorithm = True

    def _answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        reply = self.server.answer(self)
        body, headers = reply.body, dict(reply.headers)
        if isinstance(body, dict | list):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        if isinstance(body, bytes):
            headers["Content-Length"] = str(len(body))
        self.send_response_only(reply.status)
        for name, value in ({"Date": self.date_time_string()} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body if self.command != "HEAD" else b"")
            return
        with body:
            while self.command != "HEAD" and (chunk := body.read(1 << 20)):
                self.wfile.write(chunk)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _answer

    def log_message(self, *_):
        pass


class Server(socketserver.ThreadingTCPServer):
    """Serves `answer(request) -> Reply` on a bound socket, until `close`."""

    daemon_threads, block_on_close = True, False

    def __init__(self, bound, answer, tls: ssl.SSLContext | None = None):
        socketserver.BaseServer.__init__(self, bound.getsockname(), _Handler)
        bound.listen(128)
        if tls:
            bound = tls.wrap_socket(bound, server_side=True, do_handshake_on_connect=False)
        self.socket, self.answer = bound, answer
        threading.Thread(target=self.serve_forever, args=(3600,), daemon=True).start()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # Clients do hang up, and links get cut.
            super().handle_error(request, client_address)

    def close(self):
        self.socket.shutdown(0)  # Wakes the serving thread, which then needs no polling.
        self.shutdown()
        self.server_close()
