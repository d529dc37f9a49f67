"""One request, as a route sees it."""

from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from random import getrandbits
from typing import Any

from aiohttp import web
from pydantic_core import from_json, to_json

from tritonup.openai.catalog import TENSORS, Catalog, Kind, Model
from tritonup.openai.errors import ApiError, as_api_error, invalid
from tritonup.openai.settings import FrontSettings
from tritonup.openai.shapes import AnyShape, validate
from tritonup.openai.upstream import Upstream

_MOST_HELD_BYTES = 512 * 2**20
_BODIES = "/"  # In the count of what is under way. No model can have this name.
_EVENTS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # For a proxy of the user's own, which would collect the events.
}


@dataclass
class Call:
    request: web.Request
    settings: FrontSettings
    catalog: Catalog
    upstream: Upstream
    load: Counter[str]
    """What all calls together have under way, by model."""
    closing: Callable[[], bool]
    id: str = field(default_factory=lambda: f"{getrandbits(96):024x}")
    model: str = ""
    status: int = 499
    prompt_tokens: int = 0
    completion_tokens: int = 0
    _taken: Counter[str] = field(default_factory=Counter)

    async def body(self, shape: type[AnyShape]) -> AnyShape:
        content = await self.read(self.request.content.readany, self.settings.max_json_bytes)
        try:
            given = from_json(content.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
        except ValueError as error:
            message = f"The request's body is not JSON in UTF-8, or is nested too deeply: {error}."
            raise ApiError(400, "invalid_json", message) from None
        return validate(shape, given)

    async def read(
        self, more: Callable[[], Awaitable[bytes]], limit: int, param: str | None = None
    ) -> bytes:
        """Counts as it reads, since a body may be compressed or have no stated length."""
        parts: list[bytes] = []
        size = 0
        stated = 0 if param else self.request.content_length or 0
        while max(size, stated) <= limit:
            try:
                part = await more()
            except (web.RequestPayloadError, ValueError):
                raise invalid(param, "The request's body is damaged. Send it again.") from None
            if not part:
                return b"".join(parts)
            parts.append(part)
            size += len(part)
            if not self._take(_BODIES, len(part), max(_MOST_HELD_BYTES, limit)):
                raise ApiError(429, "overloaded", "The server is busy. Try again shortly.")
        what = f"`{param}`" if param else "The request's body"
        message = f"{what} is over the limit of {limit:,} bytes. Send it in smaller parts."
        raise ApiError(413, "request_too_large", message, param)

    async def find(self, name: str, kind: Kind) -> Model:
        model = await self.catalog.find(name)
        self.model = model.name
        if model.kind is kind:
            return model
        inputs, output = TENSORS[kind]
        cause = f"`{name}` is {model.kind.value}, and this" if model.kind else "This"
        tensors = f", one that takes `{'` and `'.join(inputs)}` and gives `{output}`"
        tensors = " of the `vllm` backend" if kind is Kind.LANGUAGE else tensors
        raise invalid(
            "model",
            f"{cause} route needs {kind.value}{'' if model.kind else tensors}. Name another "
            "model, or add one with `tritonup add`.",
        )

    def admit(self, count: int, usual_limit: int) -> None:
        """Take places in the model's queue, until the call ends."""
        limit = self.settings.max_requests or usual_limit
        if not self._take(self.model, count, limit):
            raise ApiError(
                429,
                "overloaded",
                f"`{self.model}` has {self.load[self.model]} requests under way, and takes "
                f"{limit}. Try again shortly, or send fewer at once.",
            )

    def release(self) -> None:
        self.load.subtract(self._taken)

    @property
    def usage(self) -> dict[str, int]:
        return {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": self.completion_tokens,
            "total_tokens": self.prompt_tokens + self.completion_tokens,
        }

    def answer(self, value: Any, status: int = 200) -> web.Response:
        """Text as it is, and anything else as JSON."""
        self.status = status
        is_text = isinstance(value, str)
        response = web.Response(
            body=value.encode() if is_text else to_json(value),
            status=status,
            headers={
                "Content-Type": "text/plain; charset=utf-8" if is_text else "application/json"
            },
        )
        self._stamp(response)
        return response

    async def stream(
        self, events: AsyncGenerator[bytes, None], on_error: Callable[[ApiError], bytes]
    ) -> web.StreamResponse:
        async with aclosing(events):
            # Until the first event, a failure can still have a status of its own.
            first = await anext(events)
            self._stamp(response := web.StreamResponse(headers=_EVENTS))
            await response.prepare(self.request)
            await response.write(first)
            try:
                async for event in events:
                    await response.write(event)
                self.status = 200
            except ConnectionError:
                raise
            except Exception as error:
                told = as_api_error(error)
                self.status = told.status
                await response.write(on_error(told))
        return response

    def _stamp(self, response: web.StreamResponse) -> None:
        response.headers["X-Request-Id"] = f"req_{self.id}"
        if self.closing():
            response.force_close()

    def _take(self, name: str, count: int, limit: int) -> bool:
        """What is too large for the limit may still run alone."""
        if self.load[name] and self.load[name] + count > limit:
            return False
        self.load[name] += count
        self._taken[name] += count
        return True
