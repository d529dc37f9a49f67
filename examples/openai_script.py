"""A script written for OpenAI. It runs unchanged against a stack that maps its two model names.

pip install openai
eval "$(tritonup env)"
python examples/openai_script.py
"""

from typing import Literal

from openai import OpenAI
from pydantic import BaseModel

client = OpenAI()

answer = client.chat.completions.create(
    model="gpt-4o-mini",
    messages=[{"role": "user", "content": "What is the capital of France?"}],
    max_completion_tokens=20,
    temperature=0,
)
print("Chat:", answer.choices[0].message.content)

print("Stream: ", end="")
for chunk in client.chat.completions.create(
    model="gpt-4o-mini",
    messages=[{"role": "user", "content": "Name three colours."}],
    max_completion_tokens=20,
    stream=True,
):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print()


class Ticket(BaseModel):
    topic: Literal["billing", "shipping", "other"]
    urgent: bool


parsed = client.chat.completions.parse(
    model="gpt-4o-mini",
    messages=[{"role": "user", "content": "Classify this ticket: I was billed twice!"}],
    response_format=Ticket,
    temperature=0,
)
print("Parsed:", repr(parsed.choices[0].message.parsed))

vectors = client.embeddings.create(model="text-embedding-3-small", input=["A cat.", "A kitten."])
cat, kitten = (item.embedding for item in vectors.data)
print(f"Similarity: {sum(a * b for a, b in zip(cat, kitten, strict=True)):.2f}")
