"""`/v1/embeddings`."""

from base64 import b64encode
from typing import Annotated, Any, Literal

import numpy as np
from aiohttp import web
from numpy.typing import NDArray
from pydantic import Field

from tritonup.openai import batches
from tritonup.openai.call import Call
from tritonup.openai.catalog import Kind
from tritonup.openai.encoder import Encoder
from tritonup.openai.errors import invalid, too_long
from tritonup.openai.shapes import Request, Text, listed, without_token_ids

_LANGCHAIN = "With LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False."


class Embeddings(Request):
    input: Annotated[list[Text], listed(2048), without_token_ids(_LANGCHAIN)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None
    user: str | None = None
    # Not OpenAI's.
    prompt_name: Annotated[str, Field(max_length=256)] | None = None
    truncate: bool | None = None


async def answer(call: Call) -> web.Response:
    asked = await call.body(Embeddings)
    model = await call.find(asked.model, Kind.EMBEDDING)
    encoder = await model.facts(Encoder)
    batches.admit(call, len(asked.input))
    call.prompt_tokens = tokens = await _count(asked, encoder)
    texts = [text.encode() for text in asked.input]
    vectors = await batches.run(call, model, [texts], {"prompt_name": asked.prompt_name}, "input")
    vectors = _shortened(vectors.astype("<f4", copy=False), asked.dimensions)
    as_text = asked.encoding_format == "base64"
    rows = [b64encode(row.tobytes()) for row in vectors] if as_text else vectors.tolist()
    data = [{"object": "embedding", "index": i, "embedding": row} for i, row in enumerate(rows)]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return call.answer({"object": "list", "data": data, "model": asked.model, "usage": usage})


async def _count(asked: Embeddings, encoder: Encoder) -> int:
    """The tokens that the model will read. It would drop the end of a long text without a word."""
    if not encoder.counter:
        return 0
    prompt, limit = encoder.prompts.get(asked.prompt_name, ""), encoder.limit
    counts = await encoder.counter.count([prompt + text for text in asked.input], limit)
    if not limit or max(counts) <= limit:
        return sum(counts)
    if encoder.cuts if asked.truncate is None else asked.truncate:
        return sum(min(count, limit) for count in counts)
    raise too_long(
        "input",
        f"This model's maximum context length is {limit} tokens, and "
        f"`input[{counts.index(max(counts))}]` has at least {max(counts)}. Split it. To have the "
        f'end of a long text dropped, send `"truncate": true`, or write `"max_length": {limit}` '
        "in the model's model.json.",
    )


def _shortened(vectors: NDArray[Any], dimensions: int | None) -> NDArray[Any]:
    """As OpenAI does it: the first numbers, scaled to a length of 1."""
    width = vectors.shape[1]
    if dimensions is None or dimensions == width:
        return vectors
    if dimensions > width:
        raise invalid(
            "dimensions", f"This model has {width} dimensions. Ask for at most that many."
        )
    kept = vectors[:, :dimensions]
    return np.asarray(kept / np.maximum(np.linalg.norm(kept, axis=1, keepdims=True), 1e-12), "<f4")
