"""`/v1/audio/transcriptions`."""

from functools import partial
from typing import Annotated, Any, ClassVar

from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError
from pydantic import Field

from tritonup.openai import batches
from tritonup.openai.call import Call
from tritonup.openai.catalog import Kind
from tritonup.openai.errors import invalid, unsupported
from tritonup.openai.shapes import Refused, Request, validate

_MOST_FIELDS, _FIELD_BYTES, _CHUNK_BYTES = 32, 2**14, 2**18
_USUAL_LIMIT = 64
_TEXT_ONLY = "The model gives only the text."
_FORM = "Send the recording as multipart/form-data, in the field `file`."


class Transcription(Request):
    refused: ClassVar[Refused] = {
        "prompt": ("The model takes no hints. Leave it out.", ""),
        "keywords": ("The model takes no hints. Leave it out.",),
        "languages": ("Name one `language`, or none.",),
        "temperature": ("The model always takes the likeliest words.", "0", "0.0"),
        "stream": ("The text comes whole.", "false", "False"),
        "chunking_strategy": ("The model divides a long recording itself.", "auto"),
        "include": (_TEXT_ONLY,),
        "timestamp_granularities": (_TEXT_ONLY,),
        "known_speaker_names": (_TEXT_ONLY,),
        "known_speaker_references": (_TEXT_ONLY,),
    }

    file: Annotated[bytes, Field(min_length=1)]
    language: Annotated[str, Field(max_length=32)] = ""
    response_format: str = "json"


async def answer(call: Call) -> web.Response:
    asked = validate(Transcription, await _form(call))
    if asked.response_format not in ("json", "text"):
        raise unsupported("response_format", f"{_TEXT_ONLY} Ask for `json` or `text`.")
    model = await call.find(asked.model, Kind.SPEECH)
    call.admit(1, _USUAL_LIMIT)
    language = {"language": asked.language or None}
    rows = await batches.run(call, model, [[asked.file]], language, "file")
    text = bytes(rows[0, 0]).decode(errors="replace")
    return call.answer({"text": text} if asked.response_format == "json" else f"{text}\n")


async def _form(call: Call) -> dict[str, Any]:
    """In memory, so that no recording is left on the disk."""
    if call.request.content_type != "multipart/form-data":
        raise invalid("file", _FORM)
    fields: dict[str, Any] = {}
    try:
        parts = await call.request.multipart()
        for _ in range(_MOST_FIELDS):
            if (part := await parts.next()) is None:
                return fields
            if not isinstance(part, BodyPartReader) or not part.name:
                break
            name = part.name[:64].encode(errors="replace").decode().removesuffix("[]")
            limit = call.settings.max_audio_bytes if name == "file" else _FIELD_BYTES
            content = await call.read(partial(_more, part), limit, name)
            fields[name] = content if name == "file" else content.decode(errors="replace")
    # aiohttp asserts some of what a form must be.
    except (ValueError, AssertionError, RuntimeError, HttpProcessingError, web.RequestPayloadError):
        pass
    raise invalid("file", f"The form is damaged, or has over {_MOST_FIELDS} fields. {_FORM}")


async def _more(part: BodyPartReader) -> bytes:
    while not part.at_eof():
        if chunk := await part.read_chunk(_CHUNK_BYTES):
            return chunk
    return b""
