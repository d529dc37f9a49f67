"""Speech, seeds, required tools, and a model from a GGUF file."""

import sys
from pathlib import Path
from typing import Literal

import openai
from pydantic import BaseModel

client = openai.OpenAI(max_retries=0, _strict_response_validation=True)
speech = Path(sys.argv[1])
question = [{"role": "user", "content": "What is the capital of France?"}]

transcribe = client.audio.transcriptions.create
assert "market" in transcribe(model="whisper-1", file=speech).text
assert "market" in transcribe(model="whisper-1", file=speech, language="en", response_format="text")
for param, asked in (("language", {"file": speech, "language": "xx"}), ("file", {"file": b"no"})):
    try:
        transcribe(model="whisper-1", **asked)
        raise AssertionError(param)
    except openai.BadRequestError as error:
        assert error.param == param, error


def draws(**more):
    answer = client.chat.completions.create(
        model="smollm", messages=question, temperature=2, max_tokens=6, **more
    )
    return [choice.message.content for choice in answer.choices]


assert draws(seed=-1) == draws(seed=-1)
assert len(set(draws(seed=1, n=3))) == 3


class Capital(BaseModel):
    city: Literal["Paris", "Rome"]


class Weather(BaseModel):
    capital: Capital


tools = [openai.pydantic_function_tool(kind) for kind in (Capital, Weather)]
(choice,) = client.chat.completions.parse(
    model="smollm",
    messages=question,
    tools=tools,
    tool_choice="required",
    parallel_tool_calls=False,
).choices
assert isinstance(choice.message.tool_calls[0].function.parsed_arguments, Capital | Weather)

asked = {"model": "gguf", "messages": question, "temperature": 0, "max_tokens": 12}
whole = client.chat.completions.create(**asked)
*_, last = client.chat.completions.create(
    **asked, stream=True, stream_options={"include_usage": True}
)
assert "Paris" in whole.choices[0].message.content
assert last.usage.prompt_tokens == whole.usage.prompt_tokens
print("Done.")
