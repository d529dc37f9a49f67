"""Send the choices of a chat or a completion, whole or as server-sent events."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from aiohttp import web
from pydantic_core import to_json

from tritonup.openai.call import Call
from tritonup.openai.errors import ApiError
from tritonup.openai.sampling import Sampling

Choice = dict[str, Any]


def heading(call: Call, asked: Sampling, prefix: str, kind: str) -> dict[str, Any]:
    return {
        "id": f"{prefix}-{call.id}",
        "object": kind,
        "created": int(time.time()),
        "model": asked.model,
    }


async def stream(
    call: Call, asked: Sampling, head: dict[str, Any], steps: AsyncGenerator[list[Choice], None]
) -> web.StreamResponse:
    """Each choice becomes an event, and those of one step leave in one write."""
    start = b"data: " + to_json(head)[:-1] + b',"choices":['
    end = b'],"usage":null}\n\n' if asked.streams_usage else b"]}\n\n"

    async def events() -> AsyncGenerator[bytes, None]:
        async with aclosing(steps):
            async for choices in steps:
                yield b"".join([start + to_json(choice) + end for choice in choices])
        usage = _event(head | {"choices": [], "usage": call.usage}) if asked.streams_usage else b""
        yield usage + b"data: [DONE]\n\n"

    return await call.stream(events(), _failure)


def _event(data: dict[str, Any]) -> bytes:
    return b"data: " + to_json(data) + b"\n\n"


def _failure(error: ApiError) -> bytes:
    return _event({"error": error.fields})
