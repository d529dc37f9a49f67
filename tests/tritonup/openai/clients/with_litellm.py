import os
import sys
from pathlib import Path
from typing import Literal

import litellm
from pydantic import BaseModel

litellm.telemetry = False
BASE = os.environ["OPENAI_BASE_URL"]
WHERE = {"api_base": BASE, "api_key": "unused"}
MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]
ASKED = WHERE | {"model": "openai/gpt-4o-mini", "temperature": 0}


class Place(BaseModel):
    city: Literal["Paris", "Rome"]


def chat(messages=MESSAGES, **more):
    return litellm.completion(**ASKED, messages=messages, max_tokens=30, **more)


assert "Paris" in chat().choices[0].message.content
assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chat(stream=True))
Place.model_validate_json(chat(response_format=Place).choices[0].message.content)
tools = [{"type": "function", "function": {"name": "go", "parameters": Place.model_json_schema()}}]
called = chat(tools=tools, tool_choice={"type": "function", "function": {"name": "go"}}).choices[0]
(call,) = called.message.tool_calls
Place.model_validate_json(call.function.arguments)
result = {"role": "tool", "tool_call_id": call.id, "name": "go", "content": "Right."}
assert chat([*MESSAGES, called.message, result], tools=tools).usage.completion_tokens > 0
try:
    chat([{"role": "user", "content": "word " * 3000}])
    raise AssertionError("The prompt was taken.")
except litellm.ContextWindowExceededError:
    pass
assert litellm.responses(**ASKED, input="Hi", max_output_tokens=16).output[0].content[0].text

vectors = litellm.embedding(
    **WHERE, model="openai/text-embedding-3-small", input=["a"], dimensions=8
)
assert len(vectors.data[0]["embedding"]) == 8
with Path(sys.argv[1]).open("rb") as speech:
    heard = litellm.transcription(**WHERE, model="openai/hear", file=speech, response_format="json")
assert "market" in heard.text

documents = ["Bananas are yellow.", "Paris is the capital of France."]
for provider in ("cohere", "hosted_vllm", "jina_ai", "litellm_proxy"):
    ranked = litellm.rerank(
        model=f"{provider}/rank",
        query=MESSAGES[0]["content"],
        documents=documents,
        api_base=BASE.removesuffix("/v1"),
        api_key="unused",
    )
    assert [one["index"] for one in ranked.results] == [1, 0], provider
print("Done.")
