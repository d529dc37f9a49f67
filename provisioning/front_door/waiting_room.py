"""Holds requests while the GPU wakes, and gives the answers that need no GPU.

It runs without privileges or secrets. The relay asks it about a request before reading the body,
so no body comes here.
"""

import asyncio
import base64
import math
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import grpc
from aiohttp import web
from google.protobuf.wrappers_pb2 import StringValue

from provisioning.front_door import paths, stored
from provisioning.front_door.notice import GRPC_SERVICE, TEMPLATE_QUERY, Answers, Notice
from tritonup.wake import state, terms
from tritonup.wake.state import Pause, Phase

_T = TypeVar("_T")
_POLL_SECONDS = 0.1
_RETRY_SECONDS = 60
_SHORT_PAUSE_SECONDS = 90  # Requests are held through one that ends this soon.
_MODEL = re.compile(r"/v2/models/([^/]+)(?:/versions/[0-9]+)?(/\w+)?")
_HEALTH = ("/v2/health/live", "/v2/health/ready")
_TRUE = b"\x08\x01"  # A message whose first field is true, or SERVING.


class WaitingRoom:
    def __init__(self, folder: Path = Path(paths.PUBLIC)) -> None:
        self._folder, self.held = folder, 0

    async def hold(self, request: web.Request) -> web.Response:
        """204 with the GPU's address, or 403 with what the relay is to tell the caller."""
        asked = _MODEL.fullmatch(unquote(request.headers.get("X-Path", "").partition("?")[0]))
        if asked and not self._answers.has_model(asked[1]):
            return _refusal(404, "model_not_found", "This endpoint serves no model of that name.")
        if self.held >= terms.MOST_HELD:
            crowded = f"The GPU is waking, and {terms.MOST_HELD} requests are waiting already."
            return _refusal(503, "too_many_waiting", crowded, _RETRY_SECONDS)
        self.held += 1
        try:
            return await self._wait()
        finally:
            self.held -= 1

    async def _wait(self) -> web.Response:
        started, rung = time.monotonic(), -math.inf
        while True:
            with suppress(FileNotFoundError):
                address = self._file(paths.OPEN).read_text()
                return web.Response(status=204, headers={"X-Gpu": address})
            notice, waited = self._notice, time.monotonic() - started
            if refusal := _paused(notice.pause, notice.hold_seconds - waited):
                return refusal
            if waited >= notice.hold_seconds:
                slow = f"The GPU is still waking after {notice.hold_seconds:.0f} s."
                return _refusal(503, "still_waking", slow, _RETRY_SECONDS)
            if waited - rung >= 1:
                rung = waited
                with suppress(FileNotFoundError):  # The keeper makes it as it starts.
                    os.utime(self._file(paths.BELL))
            await asyncio.sleep(_POLL_SECONDS)

    async def describe(self, request: web.Request) -> web.Response:
        path, answers = request.path.rstrip("/"), self._answers
        if path == "/metrics":
            return web.Response(text=self._metrics())
        model = None if path in answers.http else _MODEL.fullmatch(path)
        if model:
            path = f"/v2/models/{model[1]}{model[2] or ''}"
        if path in _HEALTH or (model and model[2] == "/ready" and answers.has_model(model[1])):
            return web.Response()
        query = TEMPLATE_QUERY if request.query.get("include") == "chat_template" else ""
        if request.method == "GET" and (text := answers.http.get(path + query)):
            return web.json_response(text=text)
        message = f"The GPU is asleep, and the endpoint has nothing at {request.path[:200]}."
        if request.path.startswith("/v2/models/"):
            return web.json_response({"error": message}, status=404)
        code = "model_not_found" if path.startswith("/v1/models/") else "unknown_url"
        error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
        return web.json_response({"error": error}, status=404)

    async def describe_over_grpc(self, method: str, request: bytes, context: Any) -> bytes:
        if method in ("ServerLive", "ServerReady", "Check"):
            return _TRUE
        name = StringValue.FromString(request).value  # Each request has it as its first field.
        if method == "ModelReady":
            return _TRUE if self._answers.has_model(name) else b""
        if (found := self._answers.grpc.get(f"{method} {name}")) is None:
            await context.abort(
                grpc.StatusCode.NOT_FOUND, "The GPU is asleep, and has no such thing."
            )
        return base64.b64decode(found or "")

    def _metrics(self) -> str:
        waking = int(self._notice.phase != Phase.ASLEEP)
        return (
            f"# TYPE tritonup_door_waking gauge\ntritonup_door_waking {waking}\n"
            f"# TYPE tritonup_door_held_requests gauge\ntritonup_door_held_requests {self.held}\n"
        )

    @property
    def _notice(self) -> Notice:
        return _latest(Notice, self._file(paths.NOTICE))

    @property
    def _answers(self) -> Answers:
        return _latest(Answers, self._file(paths.ANSWERS))

    def _file(self, path: str) -> Path:
        return self._folder / Path(path).name


def _latest(kind: Callable[[], _T], path: Path) -> _T:
    try:
        found = path.stat()
        value: _T = _load(kind, path, (found.st_ino, found.st_mtime_ns))
    except FileNotFoundError:
        return kind()
    return value


@lru_cache(maxsize=4)
def _load(kind: Any, path: Path, _stamp: object) -> Any:
    return stored.load(kind, path)


def _paused(pause: Pause | None, patience: float) -> web.Response | None:
    if not pause:
        return None
    if pause.code == state.MONTH_USED:
        more = "It serves again on the first of next month (UTC), or once its owner raises that."
        return _refusal(402, pause.code, f"{pause.reason} {more}")
    if pause.until is None:
        return _refusal(402 if pause.code == state.HALTED else 424, pause.code, str(pause))
    left = pause.until - time.time()
    short = left <= _SHORT_PAUSE_SECONDS and left < patience
    return None if short else _refusal(503, pause.code, str(pause), max(1, math.ceil(left)))


def _refusal(status: int, code: str, reason: str, wait: int | None = None) -> web.Response:
    """Clients try again only after a 503."""
    told = {"X-Status": str(status), "X-Code": code, "X-Reason": reason.replace("`", "'")}
    return web.Response(status=403, headers=told | ({"X-Wait": str(wait)} if wait else {}))


async def serve(room: WaitingRoom, http_port: int, grpc_port: int) -> None:
    app = web.Application()
    app.router.add_get("/hold", room.hold)
    app.router.add_route("*", "/{other:.*}", room.describe)
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", http_port, backlog=4096).start()
    server = grpc.aio.server()
    tritons = ("ServerLive", "ServerReady", "ServerMetadata", "ModelReady", "ModelMetadata")
    services = {
        GRPC_SERVICE[1:]: (*tritons, "ModelConfig", "ModelStatistics"),
        "grpc.health.v1.Health": ("Check",),
    }
    for service, methods in services.items():
        handlers = {
            method: grpc.unary_unary_rpc_method_handler(partial(room.describe_over_grpc, method))
            for method in methods
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    server.add_insecure_port(f"127.0.0.1:{grpc_port}")
    await server.start()
    try:
        await server.wait_for_termination()
    finally:
        await server.stop(0)
        await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(serve(WaitingRoom(), paths.ROOM_HTTP_PORT, paths.ROOM_GRPC_PORT))
