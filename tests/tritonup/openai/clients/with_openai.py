"""Chat, completions and responses. The SDK checks every answer against its own types."""

import asyncio
from typing import Literal

import openai
from pydantic import BaseModel

STRICT = {"max_retries": 0, "_strict_response_validation": True}
QUESTION = "What is the capital of France?"
ASKED = {"model": "smollm", "temperature": 0}
CHAT = ASKED | {"messages": [{"role": "user", "content": QUESTION}]}


class Place(BaseModel):
    city: Literal["Paris", "Rome"]


class Answer(BaseModel):
    place: Place
    sure: bool


def refusal(call, **asked):
    try:
        call(**asked)
    except openai.APIStatusError as error:
        return type(error).__name__, error.param, error.code


client = openai.OpenAI(**STRICT)
assert "smollm" in [model.id for model in client.models.list()]

whole = client.chat.completions.create(**CHAT, max_tokens=12, logprobs=True, top_logprobs=2)
(choice,) = whole.choices
assert "Paris" in choice.message.content
assert "".join(token.token for token in choice.logprobs.content) == choice.message.content
usage = {"include_usage": True}
with client.chat.completions.stream(**CHAT, max_tokens=12, stream_options=usage) as stream:
    pieces = [event.delta for event in stream if event.type == "content.delta"]
    assert len(pieces) > 3 and "Paris" in "".join(pieces)
    # The first count is the front's, and the second the backend's.
    assert stream.current_completion_snapshot.usage.prompt_tokens == whole.usage.prompt_tokens

parsed = client.chat.completions.parse(**CHAT, response_format=Answer).choices[0].message.parsed
assert isinstance(parsed.place, Place)

tools = [openai.pydantic_function_tool(Answer)]
forced = {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "Answer"}}}
with client.chat.completions.stream(**CHAT, **forced) as stream:
    called = stream.get_final_completion().choices[0].message
(call,) = called.tool_calls
assert isinstance(call.function.parsed_arguments, Answer)
history = [*CHAT["messages"], called, {"role": "tool", "tool_call_id": call.id, "content": "Yes."}]
assert client.chat.completions.create(**ASKED, messages=history, tools=tools, max_tokens=2).usage

text = client.completions.create(**ASKED, prompt="1, 2, 3,", stop=[" 6"], logprobs=1).choices[0]
assert (text.text, text.finish_reason) == (" 4, 5,", "stop")

assert "Paris" in client.responses.create(**ASKED, input=QUESTION, max_output_tokens=12).output_text
with client.responses.stream(**ASKED, input=QUESTION, text_format=Place) as stream:
    assert isinstance(stream.get_final_response().output_parsed, Place)

create, long = client.chat.completions.create, [{"role": "user", "content": "word " * 3000}]
assert refusal(create, **CHAT | {"model": "gpt-9"}) == ("NotFoundError", "model", "model_not_found")
assert refusal(create, **ASKED, messages=long)[1:] == ("messages", "context_length_exceeded")
impossible = {"structured_outputs": {"regex": "("}}
assert refusal(create, **CHAT, extra_body=impossible)[:2] == ("BadRequestError", *impossible)
assert refusal(client.responses.retrieve, response_id="resp_1")[2] == "unknown_url"


async def at_once():
    async with openai.AsyncOpenAI(**STRICT) as own:

        async def pick():
            choice = {"structured_outputs": {"choice": ["Paris", "Rome"]}}
            stream = await own.chat.completions.create(**CHAT, stream=True, extra_body=choice)
            return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

        return await asyncio.gather(pick(), pick())


assert set(asyncio.run(at_once())) <= {"Paris", "Rome"}
print("Done.")
