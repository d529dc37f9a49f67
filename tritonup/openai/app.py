"""The routes, and what happens around every request."""

import logging
import os
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from secrets import compare_digest

from aiohttp import web

from tritonup.openai.call import Call
from tritonup.openai.catalog import Catalog
from tritonup.openai.errors import ApiError, as_api_error
from tritonup.openai.metrics import Metrics
from tritonup.openai.routes import (
    chat,
    completions,
    embeddings,
    models,
    rerank,
    responses,
    transcriptions,
)
from tritonup.openai.settings import FrontSettings
from tritonup.openai.upstream import Upstream
from tritonup.web_pages import from_a_web_page

KEY_HEADER = "X-Tritonup-Key"
"""In which the gateway gives the name of the caller's key."""
_MODELS = "/v1/models"
ROUTES: dict[str, tuple[str, Callable[[Call], Awaitable[web.StreamResponse]]]] = {
    "/v1/chat/completions": ("POST", chat.answer),
    "/v1/completions": ("POST", completions.answer),
    "/v1/responses": ("POST", responses.answer),
    "/v1/embeddings": ("POST", embeddings.answer),
    "/v1/audio/transcriptions": ("POST", transcriptions.answer),
    **dict.fromkeys(("/v1/rerank", "/v2/rerank", "/rerank"), ("POST", rerank.answer)),
    _MODELS: ("GET", models.answer),
}
# aiohttp would log a line that it cannot parse, and that may be the one with the key.
_SILENT = logging.Logger("aiohttp", logging.CRITICAL + 1)


class Front:
    """With `api_key` it checks that key itself, for use without a gateway."""

    def __init__(
        self,
        upstream: Upstream,
        repository: Path,
        settings: Callable[[], FrontSettings],
        api_key: str = "",
    ) -> None:
        self.catalog = Catalog(upstream, repository, settings)
        self.active = 0
        self.draining = self.refuses_web_pages = False
        self._upstream, self._settings, self._api_key = upstream, settings, api_key
        self._load: Counter[str] = Counter()
        self.metrics = Metrics(lambda: self.active)

    def runner(self) -> web.AppRunner:
        app = web.Application()
        app.router.add_get("/health", self._health)
        app.router.add_get("/metrics", self._scrape)
        for path in (*ROUTES, "/{other:(?s:.*)}"):
            app.router.add_route("*", path, self._handle)
        # Cancelling a handler is what stops the model when its client leaves.
        return web.AppRunner(
            app, handler_cancellation=True, access_log=None, logger=_SILENT, shutdown_timeout=0.1
        )

    async def _health(self, _: web.Request) -> web.Response:
        """The process id tells two fronts on one port apart."""
        return web.json_response({"status": "ok", "pid": os.getpid()})

    async def _scrape(self, _: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=self.metrics.text(), headers=headers)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        path = request.path.rstrip("/")
        path = _MODELS if path.startswith(f"{_MODELS}/") else path
        call = Call(
            request, self._settings(), self.catalog, self._upstream, self._load, self._is_draining
        )
        self.active += 1
        try:
            self._authorize(request)
            return await _route(request, path)(call)
        except ConnectionError:
            return web.Response(status=call.status)  # Nobody is left to read it.
        except Exception as error:
            told = as_api_error(error)
            response = call.answer({"error": told.fields}, told.status)
            response.headers.update(told.headers)
            return response
        finally:
            self.active -= 1
            call.release()
            worked = call.status in (200, 499) or call.completion_tokens
            tokens = (call.prompt_tokens, call.completion_tokens) if worked else (0, 0)
            key, route = request.headers.get(KEY_HEADER, ""), path if path in ROUTES else ""
            self.metrics.count(key, call.model, route, call.status, tokens)

    def _is_draining(self) -> bool:
        return self.draining

    def _authorize(self, request: web.Request) -> None:
        if self.refuses_web_pages and from_a_web_page(request.headers):
            raise ApiError(403, "forbidden", "This server has no key, so it serves no web pages.")
        if self._api_key:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not compare_digest(given, f"Bearer {self._api_key}".encode()):
                raise ApiError(401, "invalid_api_key", "Send the adapter's `api_key`.")


def _route(request: web.Request, path: str) -> Callable[[Call], Awaitable[web.StreamResponse]]:
    if path not in ROUTES:
        raise ApiError(
            404,
            "unknown_url",
            f"This server has no route {request.method} {request.path[:200]}. It has only "
            f"{', '.join(ROUTES)}. A client's base URL must end in /v1.",
        )
    method, answer = ROUTES[path]
    if request.method != method:
        raise ApiError(405, "method_not_allowed", f"This server takes only {method} at {path}.")
    return answer
