"""Servers on Triton's and the front's ports that say what reached them, and stream for ever."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc

from tests.support.triton import free_ports

SERVICE = "inference.GRPCInferenceService"


class _Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(400 if "unknown" in self.path else 200)
        if body == b"stream":
            return self._stream()
        seen = {
            "server": self.server.name,
            "path": self.path,
            "source": self.client_address[0],
            "keys": self.headers.get_all("x-tritonup-key"),
            "authorization": self.headers.get("authorization"),
        }
        self.send_header("content-length", len(text := json.dumps(seen).encode()))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST = do_DELETE = answer

    def _stream(self):
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.close_connection = True
        with suppress(OSError):
            while True:
                self.wfile.write(b"5\r\ntick\n\r\n")
                time.sleep(0.05)

    def log_message(self, *_):
        pass


def _infer(request, context):
    if request == b"bad":
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "bad")
    return request


@contextmanager
def upstreams():
    """Yields Triton's first port, and the front's."""
    first = free_ports()
    servers = [ThreadingHTTPServer(("127.0.0.1", port), _Echo) for port in (first, 0)]
    for server, name in zip(servers, ("triton", "front"), strict=True):
        server.name = name
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    methods = {
        "ModelInfer": grpc.unary_unary_rpc_method_handler(_infer),
        "ServerLive": grpc.unary_unary_rpc_method_handler(_infer),
        "ModelStreamInfer": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
    }
    remote = grpc.server(
        ThreadPoolExecutor(16), [grpc.method_handlers_generic_handler(SERVICE, methods)]
    )
    remote.add_insecure_port(f"127.0.0.1:{first + 1}")
    remote.start()
    try:
        yield first, servers[1].server_port
    finally:
        remote.stop(0)
        for server in servers:
            server.shutdown()
            server.server_close()
