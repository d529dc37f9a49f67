"""`/v1/completions`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, ClassVar

from aiohttp import web
from pydantic import Field

from tritonup.openai import chunks, formats, logprobs
from tritonup.openai.call import Call
from tritonup.openai.chunks import Choice
from tritonup.openai.errors import invalid, unsupported
from tritonup.openai.generation import Prompt, generate, language_for, measure, merged
from tritonup.openai.sampling import MOST_CHOICES, Sampling
from tritonup.openai.shapes import Refused, Text, listed, without_token_ids

_USUAL_TOKENS = 16


class Completion(Sampling):
    refused: ClassVar[Refused] = {
        **Sampling.refused,
        "suffix": ("Write the model's own tokens for filling a gap into `prompt`.", ""),
    }

    prompt: Annotated[list[Text], listed(MOST_CHOICES), without_token_ids("Decode them first.")]
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    echo: bool = False
    best_of: int | None = None
    response_format: formats.ResponseFormat | None = None


async def answer(call: Call) -> web.StreamResponse:
    asked = await call.body(Completion)
    if asked.best_of not in (None, 1, asked.n):
        raise unsupported("best_of", "Ask for `n` choices with `logprobs`, and pick one.")
    if asked.echo and asked.logprobs is not None:
        raise unsupported("echo", "The backend gives no `logprobs` for a prompt. Send only one.")
    if (count := asked.n * len(asked.prompt)) > MOST_CHOICES:
        raise invalid(
            "n", f"That makes {count} choices, and the most is {MOST_CHOICES}. Lower `n`."
        )
    constraint = formats.chosen(asked.response_format, asked.structured_outputs)
    language = await language_for(call, asked.model, count)
    prompts = [await measure(language, text, "prompt") for text in asked.prompt]
    steps = merged(
        [
            _steps(call, asked, prompts[index // asked.n], constraint, index)
            for index in range(count)
        ]
    )
    head = chunks.heading(call, asked, "cmpl", "text_completion")
    if asked.stream:
        return await chunks.stream(call, asked, head, steps)
    choices: dict[int, Choice] = {}
    async with aclosing(steps):
        async for (part,) in steps:
            if (whole := choices.setdefault(part["index"], part)) is not part:
                whole["text"] += part["text"]
                whole["finish_reason"] = part["finish_reason"]
                for key, more in (part["logprobs"] or {}).items():
                    whole["logprobs"][key] += more
    return call.answer(head | {"choices": [choices[i] for i in range(count)], "usage": call.usage})


async def _steps(
    call: Call, asked: Completion, prompt: Prompt, constraint: formats.Constraint | None, index: int
) -> AsyncGenerator[list[Choice], None]:
    pieces = generate(
        call,
        prompt,
        asked.parameters(index % asked.n),
        max_tokens=asked.max_tokens or _USUAL_TOKENS,
        stream=asked.stream,
        constraint=constraint,
        logprobs=asked.logprobs,
        counts_prompt=index % asked.n == 0,
    )
    echo, offset = prompt.text * asked.echo, len(prompt.text)
    async with aclosing(pieces):
        async for piece in pieces:
            text, echo, found = echo + piece.text, "", None
            if asked.logprobs is not None:
                tokens = logprobs.tokens_of(piece, asked.logprobs)
                found = logprobs.for_completion(tokens, offset)
                offset += sum(len(token.text) for token in tokens)
            if text or found or piece.finish:
                yield [
                    {"index": index, "text": text, "logprobs": found, "finish_reason": piece.finish}
                ]
