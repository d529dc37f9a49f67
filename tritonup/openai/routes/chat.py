"""`/v1/chat/completions`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from secrets import token_hex
from typing import Annotated, Any, ClassVar

from aiohttp import web
from pydantic import Field

from tritonup.openai import chunks, formats, logprobs
from tritonup.openai.call import Call
from tritonup.openai.chunks import Choice
from tritonup.openai.errors import ApiError, invalid
from tritonup.openai.generation import Prompt, generate, language_for, measure, merged
from tritonup.openai.messages import MOST_MESSAGES, Message, render
from tritonup.openai.sampling import Sampling, Tokens
from tritonup.openai.shapes import Refused, listed
from tritonup.openai.tool_reader import ToolCall, ToolReader
from tritonup.openai.tools import Offer, Tool, offer


class Chat(Sampling):
    refused: ClassVar[Refused] = {
        **Sampling.refused,
        "functions": ("Use `tools`.", []),
        "function_call": ("Use `tool_choice`.", "none"),
        "modalities": ("Answers are text.", ["text"]),
        "audio": ("Answers are text.",),
        "prediction": ("Leave it out. It only makes OpenAI's answers faster.",),
        "reasoning_effort": ("Some models take a switch in `chat_template_kwargs`.",),
        "verbosity": ("Ask for a length in the prompt.", "medium"),
        "web_search_options": ("This server does not search the web.",),
    }

    messages: Annotated[list[Message], listed(MOST_MESSAGES)]
    max_completion_tokens: Tokens | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    response_format: formats.ResponseFormat | None = None
    tools: Annotated[list[Tool], listed(128, 0)] = []  # noqa: RUF012
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] | None = None


async def answer(call: Call) -> web.StreamResponse:
    asked = await call.body(Chat)
    if asked.top_logprobs and not asked.logprobs:
        raise invalid("top_logprobs", "`top_logprobs` needs `logprobs` to be true.")
    form = formats.chosen(asked.response_format, asked.structured_outputs)
    tools = offer(
        asked.tools, asked.tool_choice, parallel=asked.parallel_tool_calls, formatted=bool(form)
    )
    language = await language_for(call, asked.model, asked.n)
    constraint = tools.constraint(form, language.prompter.dialect.key) if tools else form
    text = render(
        language,
        [message.turn() for message in asked.messages],
        "messages",
        tools=tools.listed if tools else (),
        note=form.note if form and (not tools or tools.mode == "auto") else "",
        variables=asked.chat_template_kwargs,
    )
    if tools and tools.mode == "named":
        text += language.prompter.dialect.opening(*tools.functions)
    job = _Job(call, asked, await measure(language, text, "messages"), constraint, tools)
    steps = merged([job.steps(index) for index in range(asked.n)])
    if asked.stream:
        head = chunks.heading(call, asked, "chatcmpl", "chat.completion.chunk")
        return await chunks.stream(call, asked, head, steps)
    choices = await _collect(steps, asked.n)
    head = chunks.heading(call, asked, "chatcmpl", "chat.completion")
    return call.answer(head | {"choices": choices, "usage": call.usage})


@dataclass
class _Job:
    call: Call
    asked: Chat
    prompt: Prompt
    constraint: formats.Constraint | None
    tools: Offer | None

    async def steps(self, index: int) -> AsyncGenerator[list[Choice], None]:
        """The chunks of one choice."""
        asked, tools = self.asked, self.tools
        named = tools is not None and tools.mode == "named"
        reader = ToolReader(tools.functions) if tools and not named else None

        def chunk(delta: dict[str, Any], finish: str | None = None, found: Any = None) -> Choice:
            return {"index": index, "delta": delta, "logprobs": found, "finish_reason": finish}

        first: dict[str, Any] = {"role": "assistant", "content": "", "refusal": None}
        if tools and named:
            first |= {"content": None, "tool_calls": [_call(0, *tools.functions)]}
        due, finish = [chunk(first)], None
        pieces = generate(
            self.call,
            self.prompt,
            asked.parameters(index),
            max_tokens=asked.max_completion_tokens or asked.max_tokens,
            stream=asked.stream,
            constraint=self.constraint,
            logprobs=asked.top_logprobs if asked.logprobs else None,
            counts_prompt=index == 0,
        )
        async with aclosing(pieces):
            async for piece in pieces:
                text, finish, found = piece.text, piece.finish, None
                if reader:
                    text = reader.add(text)
                if asked.logprobs:
                    found = logprobs.for_chat(logprobs.tokens_of(piece, asked.top_logprobs))
                if text or (found and found["content"]):
                    more = {"tool_calls": [{"index": 0, "function": {"arguments": text}}]}
                    due.append(chunk(more if named else {"content": text}, None, found))
                if due and not finish:
                    yield due
                    due = []
        called = named
        if tools and reader:
            text, calls = reader.finish()
            if text and tools.mode == "auto":
                due.append(chunk({"content": text}))
            for place, found_call in enumerate(calls if tools.parallel else calls[:1]):
                arguments, ended = await self._arguments(tools, found_call, index)
                finish = finish if ended else "length"
                due.append(chunk({"tool_calls": [_call(place, found_call.name, arguments)]}))
            called = bool(calls)
        yield [*due, chunk({}, "tool_calls" if called and finish == "stop" else finish)]

    async def _arguments(self, tools: Offer, found: ToolCall, index: int) -> tuple[str, bool]:
        """A call that the model chose freely is written again under its schema, if it is strict."""
        if self.constraint or not tools.functions[found.name].strict:
            return found.arguments, True
        asked, language = self.asked, self.prompt.language
        text = self.prompt.text + found.before + language.prompter.dialect.opening(found.name)
        try:
            prompt = await measure(language, text, "messages")
        except ApiError:  # The context is full.
            return "", False
        pieces = generate(
            self.call,
            prompt,
            asked.parameters(index) | {"min_tokens": 0, "ignore_eos": False},
            max_tokens=asked.max_completion_tokens or asked.max_tokens,
            stream=False,
            constraint=tools.arguments(found.name),
            counts_prompt=False,
        )
        async with aclosing(pieces):
            written = [piece async for piece in pieces]
        return "".join(piece.text for piece in written), written[-1].finish == "stop"


def _call(place: int, name: str, arguments: str = "") -> dict[str, Any]:
    function = {"name": name, "arguments": arguments}
    return {"index": place, "id": f"call_{token_hex(12)}", "type": "function", "function": function}


async def _collect(steps: AsyncGenerator[list[Choice], None], count: int) -> list[Choice]:
    chunks_of: list[list[Choice]] = [[] for _ in range(count)]
    async with aclosing(steps):
        async for step in steps:
            chunks_of[step[0]["index"]] += step
    return list(map(_whole, chunks_of))


def _whole(parts: list[Choice]) -> Choice:
    deltas = [part["delta"] for part in parts]
    calls: list[dict[str, Any]] = []
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls", ())):
        if "id" in piece:
            calls.append({key: value for key, value in piece.items() if key != "index"})
        else:
            calls[-1]["function"]["arguments"] += piece["function"]["arguments"]
    text = "".join(delta.get("content") or "" for delta in deltas)
    message: dict[str, Any] = {"role": "assistant", "content": text, "refusal": None}
    if calls:
        message |= {"content": text or None, "tool_calls": calls}
    found = [part["logprobs"] for part in parts if part["logprobs"]]
    tokens = [token for one in found for token in one["content"]]
    return {
        "index": parts[0]["index"],
        "message": message,
        "logprobs": {"content": tokens, "refusal": None} if found else None,
        "finish_reason": parts[-1]["finish_reason"],
    }
