"""The part of `/v1/responses` that keeps no state: text in, and text or JSON out."""

import itertools
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, ClassVar, Literal

from aiohttp import web
from pydantic import BeforeValidator, Field
from pydantic_core import to_json

from tritonup.openai.call import Call
from tritonup.openai.errors import ApiError
from tritonup.openai.formats import Constraint, NamedSchema, ResponseFormat
from tritonup.openai.generation import generate, language_for, measure
from tritonup.openai.messages import MOST_MESSAGES, Content, render
from tritonup.openai.sampling import NOTHING_KEPT, Generating, Tokens
from tritonup.openai.shapes import Refused, Shape, listed
from tritonup.openai.upstream import Piece

_SEND_ALL = f"{NOTHING_KEPT} Send the whole conversation in `input`."
_USE_CHAT = "Use /v1/chat/completions for it."


class _Item(Shape):
    echoed = True
    refused: ClassVar[Refused] = {"type": ("Items can only be messages.", "message")}

    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class _Format(Shape):
    type: Literal["text", "json_object", "json_schema"]
    name: str = ""
    description: str = ""
    schema_: Annotated[dict[str, Any] | None, Field(alias="schema")] = None
    strict: bool = False

    def constraint(self) -> Constraint | None:
        given = self.model_dump(by_alias=True, exclude={"type"})
        named = None if self.schema_ is None else NamedSchema.model_validate(given)
        form = ResponseFormat.model_construct(type=self.type, json_schema=named)
        return form.constraint("text.format", "text.format.schema")


class _Text(Shape):
    refused: ClassVar[Refused] = {"verbosity": ("Ask for a length in the prompt.", "medium")}

    format: _Format | None = None


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


class Asked(Generating):
    refused: ClassVar[Refused] = {
        **Generating.refused,
        "previous_response_id": (_SEND_ALL,),
        "conversation": (_SEND_ALL,),
        "context_management": (_SEND_ALL, []),
        "prompt": (f"{NOTHING_KEPT} Send the prompt's text in `instructions`.",),
        "background": (f"{NOTHING_KEPT} Wait for the answer, or stream it.", False),
        "tools": (_USE_CHAT, []),
        "tool_choice": (_USE_CHAT, "auto", "none"),
        "max_tool_calls": (_USE_CHAT,),
        "top_logprobs": (_USE_CHAT, 0),
        "include": ("A response has only its text.", []),
        "reasoning": ("A model that reasons does so in its answer's text.", {}),
        "truncation": ("Shorten `input` yourself.", "disabled"),
    }

    input: Annotated[list[_Item], listed(MOST_MESSAGES), BeforeValidator(_as_items)]
    instructions: str | None = None
    max_output_tokens: Tokens | None = None
    text: _Text | None = None
    parallel_tool_calls: bool = True


async def answer(call: Call) -> web.StreamResponse:
    asked = await call.body(Asked)
    form = asked.text.format if asked.text else None
    constraint = form.constraint() if form else None
    language = await language_for(call, asked.model, 1)
    turns = [{"role": "system", "content": asked.instructions}] if asked.instructions else []
    for item in asked.input:
        turns.append({"role": item.role.replace("developer", "system"), "content": item.content})
    text = render(language, turns, "input", note=constraint.note if constraint else "")
    pieces = generate(
        call,
        await measure(language, text, "input"),
        asked.parameters(0),
        max_tokens=asked.max_output_tokens,
        stream=asked.stream,
        constraint=constraint,
    )
    response = _Response(call, asked, form)
    if asked.stream:
        return await call.stream(response.events(pieces), response.failure)
    async with aclosing(pieces):
        made = [piece async for piece in pieces]
    return call.answer(response.finished(made))


class _Response:
    def __init__(self, call: Call, asked: Asked, form: _Format | None) -> None:
        self._call, self._numbers = call, itertools.count()
        self._item = {"id": f"msg_{call.id}", "type": "message", "role": "assistant"}
        shown = form.model_dump(by_alias=True, exclude_unset=True) if form else {"type": "text"}
        self._started: dict[str, Any] = {
            "id": f"resp_{call.id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": asked.model,
            "status": "in_progress",
            "output": [],
            "instructions": asked.instructions,
            "max_output_tokens": asked.max_output_tokens,
            "temperature": 1.0 if asked.temperature is None else asked.temperature,
            "top_p": 1.0 if asked.top_p is None else asked.top_p,
            "text": {"format": shown},
            "metadata": asked.metadata or {},
            "parallel_tool_calls": asked.parallel_tool_calls,
            "tool_choice": "auto",
            "tools": [],
            "store": False,
            "truncation": "disabled",
            **dict.fromkeys(("error", "incomplete_details", "previous_response_id", "usage")),
        }

    def finished(self, pieces: list[Piece]) -> dict[str, Any]:
        cut, call = pieces[-1].finish == "length", self._call
        status = "incomplete" if cut else "completed"
        part = _part("".join(piece.text for piece in pieces))
        return self._started | {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "output": [self._item | {"status": status, "content": [part]}],
            "usage": {
                "input_tokens": call.prompt_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": call.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": call.prompt_tokens + call.completion_tokens,
            },
        }

    async def events(self, pieces: AsyncGenerator[Piece, None]) -> AsyncGenerator[bytes, None]:
        event = self._event
        made: list[Piece] = []
        at = {"item_id": self._item["id"], "output_index": 0, "content_index": 0}
        async with aclosing(pieces):
            async for piece in pieces:
                if not made:
                    item = self._item | {"status": "in_progress", "content": []}
                    yield (
                        event("response.created", response=self._started)
                        + event("response.in_progress", response=self._started)
                        + event("response.output_item.added", output_index=0, item=item)
                        + event("response.content_part.added", **at, part=_part(""))
                    )
                made.append(piece)
                if piece.text:
                    yield event("response.output_text.delta", **at, delta=piece.text, logprobs=[])
        whole = self.finished(made)
        item = whole["output"][0]
        part = item["content"][0]
        yield (
            event("response.output_text.done", **at, text=part["text"], logprobs=[])
            + event("response.content_part.done", **at, part=part)
            + event("response.output_item.done", output_index=0, item=item)
            + event(f"response.{whole['status']}", response=whole)
        )

    def failure(self, error: ApiError) -> bytes:
        """The SDK raises only for an event that has the key `error`."""
        told = {"code": "server_error", "message": error.message}
        return self._event("error", **told, param=error.param, error=error.fields) + self._event(
            "response.failed", response=self._started | {"status": "failed", "error": told}
        )

    def _event(self, kind: str, **fields: Any) -> bytes:
        data = to_json({"type": kind, "sequence_number": next(self._numbers), **fields})
        return b"event: %b\ndata: %b\n\n" % (kind.encode(), data)


def _part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
