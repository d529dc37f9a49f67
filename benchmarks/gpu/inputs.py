"""Seeded requests for each task."""

import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import LONG, reviews, stories

WIDTH = 64
# The last two are read in several steps, and outgrow their first place in the cache.
PROMPTS = [*(prompt for prompt, _ in stories(14)), "one two " * 60, "tick tock " * 330]
STEERED_TOKENS = [260] * 12
_SPEECH = Path(__file__).parents[2] / "tests/tritonup/backends/engine/weather.ogg"


def texts(count: int) -> list[str]:
    """A full batch has more tokens than one pass takes."""
    odd = ["", "Très BIEN! 素晴らしい 🙂", "Neither good nor bad, and long. " * 90]
    return [*odd, *reviews(count // 2, LONG), *reviews(count)][:count]


def inputs_for(model: str, count: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    if model in ("pytorch", "onnxruntime", "torch-export"):
        return {"x": rng.normal(size=(count, 3, WIDTH)).astype(np.float32)}
    columns: dict[str, list[Any]]
    if model == "image-classification":
        columns = {"image": [_bitmap(rng) for _ in range(min(count, 64))]}
    elif model == "speech-to-text":
        columns = {"audio": (_recordings() * 4)[: count // 4]}
    elif model == "reranking":
        columns = {"query": reviews(count, (1, 1)), "document": texts(count)}
    else:
        columns = {"text": PROMPTS if model == "vllm" else texts(count)}
    return {name: np.array(column, dtype=object)[:, None] for name, column in columns.items()}


def _bitmap(rng: Any) -> bytes:
    """Eight by eight coloured squares."""
    pixels = rng.integers(0, 256, (8, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1).tobytes()
    header = struct.pack("<2sI4xIIHHHH", b"BM", 26 + len(pixels), 26, 12, 64, 64, 1, 24)
    return header + pixels


def _recordings() -> list[bytes]:
    """One sentence, and three beginnings of it. An Ogg file may end before any of its pages."""
    whole = _SPEECH.read_bytes()
    pages = [found.start() for found in re.finditer(b"OggS", whole)]
    return [whole, *(whole[:start] for start in pages[3:6])]
