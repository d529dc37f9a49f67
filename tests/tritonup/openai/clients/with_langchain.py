import asyncio
from typing import Literal

from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI, OpenAI, OpenAIEmbeddings
from pydantic import BaseModel

QUESTION = "What is the capital of France?"


class Place(BaseModel):
    """A city."""

    city: Literal["Paris", "Rome"]


options = {"model": "gpt-4o-mini", "temperature": 0, "max_tokens": 40, "max_retries": 0}
chat = ChatOpenAI(**options, stream_usage=True)
answer = chat.invoke(QUESTION)
assert "Paris" in answer.content
assert "Paris" in asyncio.run(chat.ainvoke(QUESTION)).content
first, *rest = chat.stream(QUESTION)
assert sum(rest, first).usage_metadata["input_tokens"] == answer.usage_metadata["input_tokens"]
for method in ("json_schema", "function_calling"):
    assert isinstance(chat.with_structured_output(Place, method=method).invoke(QUESTION), Place)

called = chat.bind_tools([Place], tool_choice="any", parallel_tool_calls=False).invoke(QUESTION)
(call,) = called.tool_calls
history = [HumanMessage(QUESTION), called, ToolMessage("Right.", tool_call_id=call["id"])]
assert chat.bind_tools([Place]).invoke(history).usage_metadata["output_tokens"] > 0

responding = ChatOpenAI(**options, use_responses_api=True)
assert "Paris" in (said := responding.invoke(QUESTION)).text
assert "".join(chunk.text for chunk in responding.stream([QUESTION, said, "And of Italy?"]))
assert "Paris" in OpenAI(**options).invoke("The capital of France is")

# Without this switch it would send another model's token ids.
embeddings = OpenAIEmbeddings(model="text-embedding-3-small", check_embedding_ctx_length=False)
assert [len(one) for one in embeddings.embed_documents(["A cat.", "A dog."])] == [384, 384]
print("Done.")
