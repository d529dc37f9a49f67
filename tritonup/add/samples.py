"""For each task, a request that any model of that task answers."""

import base64
import io
import math
import struct
import wave
import zlib

from tritonup.add.draft import json_file

_TEXTS = {
    "text": "A joy to use.",
    "query": "Where do penguins live?",
    "document": "Most penguins live south of the equator.",
    "text_input": "The capital of France is",
}
_SIDE = 32
_RATE = 16_000


def sample_request(inputs: list[str]) -> bytes:
    files = {"image": png, "audio": wav}
    values = {name: _TEXTS.get(name) or _as_json(files[name]()) for name in inputs}
    return json_file({"inputs": values})


def png() -> bytes:
    """A small square that fades from blue to red."""
    row = b"\0" + b"".join(bytes((8 * x, 64, 255 - 8 * x)) for x in range(_SIDE))
    header = struct.pack(">IIBBBBB", _SIDE, _SIDE, 8, 2, 0, 0, 0)  # RGB, 8 bits each.
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(row * _SIDE), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def wav() -> bytes:
    """A tenth of a second of a tone, which is long enough for a speech model's first layers."""
    levels = (math.sin(2 * math.pi * 440 * step / _RATE) for step in range(_RATE // 10))
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 1, _RATE, 0, "NONE", ""))
        file.writeframes(bytes(128 + round(32 * level) for level in levels))
    return content.getvalue()


def _as_json(content: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(content).decode()}
