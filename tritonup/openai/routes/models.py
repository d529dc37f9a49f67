"""`/v1/models`, and `/v1/models/NAME`."""

from dataclasses import asdict
from typing import Any

from aiohttp import web

from tritonup.openai.call import Call
from tritonup.openai.catalog import Kind, Model
from tritonup.openai.errors import ApiError
from tritonup.openai.language import Language


async def answer(call: Call) -> web.Response:
    name = call.request.path.removeprefix("/v1/models").strip("/")[:256]
    if not name:
        served = await call.catalog.served()
        return call.answer({"object": "list", "data": [_entry(*one) for one in served.items()]})
    model = await call.catalog.find(name)
    if not model.kind:
        message = (
            f"`{name}` fits none of OpenAI's routes. Call it at /v2/models/{model.name}/infer."
        )
        raise ApiError(404, "model_not_found", message, "model")
    entry = _entry(name, model)
    if call.request.query.get("include") == "chat_template":  # For `tritonup infer --url --chat`.
        template = (await model.facts(Language)).template if model.kind is Kind.LANGUAGE else None
        entry["chat_template"] = template and asdict(template)
    return call.answer(entry)


def _entry(name: str, model: Model) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": model.created, "owned_by": "tritonup"}
