"""`/v1/rerank`, `/v2/rerank` and `/rerank`, as Cohere's and LiteLLM's clients call them."""

from typing import Annotated, Any, ClassVar

import numpy as np
from aiohttp import web
from pydantic import Field

from tritonup.openai import batches
from tritonup.openai.call import Call
from tritonup.openai.catalog import Kind
from tritonup.openai.encoder import Encoder
from tritonup.openai.errors import failed, invalid, unsupported
from tritonup.openai.shapes import Refused, Request, Text, listed

_MOST_PAIR_BYTES = 64 * 2**20  # The query goes with every document.


class Rerank(Request):
    refused: ClassVar[Refused] = {
        "max_chunks_per_doc": ("The model reads a document's start. Split long ones.", 1),
        "priority": ("Requests are served in their order.", 0),
        "relevant_spans": ("A reranker gives only a score.", False),
    }

    query: Text
    documents: Annotated[list[Any], listed(10_000)]
    top_n: Annotated[int, Field(ge=1)] | None = None
    return_documents: bool = False
    rank_fields: Annotated[list[str], listed(100)] = ["text"]  # noqa: RUF012
    max_tokens_per_doc: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    prompt_name: Annotated[str, Field(max_length=256)] | None = None


async def answer(call: Call) -> web.Response:
    asked = await call.body(Rerank)
    texts = [_text(one, asked.rank_fields, place) for place, one in enumerate(asked.documents)]
    query = asked.query.encode()
    if len(query) * len(texts) > _MOST_PAIR_BYTES:
        raise invalid("query", "`query` is too long for so many documents. Shorten it.")
    model = await call.find(asked.model, Kind.RERANKING)
    encoder = await model.facts(Encoder)
    batches.admit(call, len(texts))
    if asked.max_tokens_per_doc:
        if not encoder.counter:
            raise unsupported("max_tokens_per_doc", "This model has no tokenizer.json.")
        texts = await encoder.counter.cut(texts, asked.max_tokens_per_doc)
    call.prompt_tokens = tokens = await _count(encoder, asked, texts)
    columns = [[query] * len(texts), [text.encode() for text in texts]]
    rows = await batches.run(call, model, columns, {"prompt_name": asked.prompt_name}, "documents")
    if rows.shape[1] != 1:
        raise failed(f"`{model.name}` gave {rows.shape[1]} scores for each document, and not one.")
    raw = rows[:, 0].astype(float)
    scores = np.exp(-np.logaddexp(0, -raw)) if encoder.gives_logits else raw
    results = []
    for place in np.argsort(-raw, kind="stable")[: asked.top_n].tolist():
        results.append({"index": place, "relevance_score": float(scores[place])})
        if asked.return_documents:
            document = asked.documents[place]
            given = document if isinstance(document, dict) else {}
            results[-1]["document"] = {"text": _text(document, asked.rank_fields, place)} | given
    return call.answer(
        {
            "id": f"rerank-{call.id}",
            "model": asked.model,
            "results": results,
            "usage": {"total_tokens": tokens},
            "meta": {"tokens": {"input_tokens": tokens}},
        }
    )


def _text(document: Any, fields: list[str], place: int) -> str:
    if isinstance(document, str):
        return document
    if isinstance(document, dict) and all(isinstance(document.get(key), str) for key in fields):
        lines = (f"{key}: " * (len(fields) > 1) + document[key] for key in fields)
        return "\n".join(lines)
    param, keys = f"documents[{place}]", ", ".join(field[:64] for field in fields)
    raise invalid(param, f"`{param}` must be a text, or an object with a text in each of: {keys}.")


async def _count(encoder: Encoder, asked: Rerank, texts: list[str]) -> int:
    """The tokens that the model reads. Like Cohere, it drops the end of a long document."""
    if not (counter := encoder.counter):
        return 0
    query = encoder.prompts.get(asked.prompt_name, "") + asked.query
    first, *counts = await counter.count([query, *texts], encoder.limit)
    first += counter.added(pair=True) - 2 * counter.added(pair=False)
    return sum(min(first + count, encoder.limit or first + count) for count in counts)
