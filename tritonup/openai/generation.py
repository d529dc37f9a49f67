"""Send a prompt to a language model, by the rules of NVIDIA's vLLM backend."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, TypeVar

from tritonup.openai.call import Call
from tritonup.openai.catalog import Kind
from tritonup.openai.errors import ApiError, failed, invalid, too_long, unsupported
from tritonup.openai.formats import Constraint
from tritonup.openai.language import Language
from tritonup.openai.sampling import require_possible
from tritonup.openai.upstream import Piece

Item = TypeVar("Item")
_SPELLINGS = ("structured_outputs", "guided_decoding")
_UNKNOWN_ROOM = 4096
_MOST_WAITING = 256
# A stream's errors have no code, and NVIDIA's backend calls them all internal anyway.
_OTHER_SPELLING = re.compile(r"lora_name|'str' object has no attribute")
_PAST_CONTEXT = re.compile(r"max_model_len|maximum (model|context) length")
_BAD_RULE = re.compile(r"schema|grammar|regex|pattern|json|structured.output|guided", re.IGNORECASE)
_OLD_BACKEND = re.compile(r"unexpected inference input|inputs but got")


@dataclass(frozen=True)
class Prompt:
    language: Language
    text: str
    param: str
    """The parameter that it came from."""
    tokens: int | None
    """`None` without a tokenizer. The backend then counts them."""

    @property
    def room(self) -> int:
        context = self.language.context
        return context - (self.tokens or 0) if context else _UNKNOWN_ROOM


async def language_for(call: Call, name: str, choices: int) -> Language:
    model = await call.find(name, Kind.LANGUAGE)
    language = await model.facts(Language)
    call.admit(choices, language.sequences + _MOST_WAITING)
    return language


async def measure(language: Language, text: str, param: str) -> Prompt:
    context, counter = language.context, language.counter
    tokens = (await counter.count([text], context))[0] if counter else None
    if tokens and context and tokens >= context:
        raise too_long(
            param,
            f"This model's maximum context length is {context} tokens, the answer included, and "
            f"`{param}` came to at least {tokens}. Shorten it, or raise `max_model_len` in the "
            "model's model.json.",
        )
    return Prompt(language, text, param, tokens)


async def generate(
    call: Call,
    prompt: Prompt,
    parameters: dict[str, Any],
    *,
    max_tokens: int | None,
    stream: bool,
    constraint: Constraint | None = None,
    logprobs: int | None = None,
    counts_prompt: bool = True,
) -> AsyncGenerator[Piece, None]:
    """One choice, since the backend confuses several. It ends with a finish reason, or raises."""
    most = max_tokens or prompt.room  # Left out, it would mean 16.
    most = min(most, prompt.room) if prompt.language.context else most
    require_possible(parameters, most, constrained=bool(constraint))
    parameters = parameters | {"max_tokens": most}
    inputs: dict[str, str | bool] = {"text_input": prompt.text, "stream": stream}
    flags = ["exclude_input_in_output", "return_finish_reason", "return_num_output_tokens"]
    if logprobs is not None:
        parameters["logprobs"] = logprobs
        flags.append("return_logprobs")
    if counts_prompt and (prompt.tokens is None or not stream):  # It costs a tensor a response.
        flags.append("return_num_input_tokens")
    inputs |= dict.fromkeys(flags, True)
    counted = (prompt.tokens or 0) * counts_prompt
    call.prompt_tokens += counted

    spellings = _spellings(call, prompt.language) if constraint else [""]
    last: Piece | None = None
    for spelling in spellings:
        rule = {spelling: json.dumps(constraint.rule)} if constraint else {}
        inputs["sampling_parameters"] = json.dumps(parameters | rule)
        try:
            async with aclosing(call.upstream.generate(call.model, inputs)) as pieces:
                async for piece in pieces:
                    if last is None:
                        prompt.language.spelling = spelling or prompt.language.spelling
                        call.prompt_tokens += piece.prompt_tokens and piece.prompt_tokens - counted
                    last = piece
                    call.completion_tokens += piece.tokens
                    if piece.finish not in (None, "stop", "length"):
                        break
                    yield piece
            break
        except ApiError as error:
            if last or error.status not in (400, 500):
                raise
            if spelling == spellings[-1] or not _OTHER_SPELLING.search(error.message):
                raise _blamed(error, prompt, constraint) from None
    if not last or last.finish not in ("stop", "length"):
        raise failed(f"`{call.model}` broke off its answer. Send the request again.")


def _spellings(call: Call, language: Language) -> list[str]:
    """No route tells which one a backend takes, and it refuses the other before any work."""
    if call.settings.structured_output != "auto":
        return [call.settings.structured_output]
    return sorted(_SPELLINGS, key=lambda spelling: spelling != language.spelling)


def _blamed(error: ApiError, prompt: Prompt, constraint: Constraint | None) -> ApiError:
    """A failure before the first token may be the request's fault, which no retry would mend."""
    reason = error.message.partition(" failed: ")[2] or error.message
    if _PAST_CONTEXT.search(reason):
        return too_long(prompt.param, f"`{prompt.param}` is too long for this model. {reason}")
    if _OLD_BACKEND.search(reason):
        return invalid("model", "This model needs the vLLM backend of Triton 24.12 or later.")
    if constraint and _OTHER_SPELLING.search(reason):
        return unsupported(constraint.param, "It needs the vLLM backend of Triton 25.01 or later.")
    if constraint and _BAD_RULE.search(reason):
        return invalid(constraint.param, f"The engine cannot follow `{constraint.param}`. {reason}")
    return error


def merged(sources: Sequence[AsyncGenerator[Item, None]]) -> AsyncGenerator[Item, None]:
    """The items of all, as they come. A failure of one stops the others."""
    return sources[0] if len(sources) == 1 else _merged(sources)


async def _merged(sources: Sequence[AsyncGenerator[Item, None]]) -> AsyncGenerator[Item, None]:
    queue: asyncio.Queue[Item | Exception | None] = asyncio.Queue(len(sources))

    async def drain(source: AsyncGenerator[Item, None]) -> None:
        try:
            async with aclosing(source):
                async for item in source:
                    await queue.put(item)
        except Exception as error:
            await queue.put(error)
        else:
            await queue.put(None)

    tasks = [asyncio.create_task(drain(source)) for source in sources]
    try:
        for _ in tasks:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
    finally:
        for task in tasks:
            task.cancel()
