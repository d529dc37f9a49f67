"""Seeded requests for each task."""

import io
import struct
import wave
from typing import Any

import numpy as np

from benchmarks.gpu.repository import WIDTH
from benchmarks.workloads import LONG, reviews


def texts(count: int) -> list[str]:
    odd = ["", "Très BIEN! 素晴らしい 🙂", "Neither good nor bad, and long. " * 90]
    return [*odd, *reviews(count // 4, LONG), *reviews(count)][:count]


def inputs_for(model: str, count: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    if model in ("pytorch", "onnxruntime", "torch-export"):
        return {"input": rng.normal(size=(count, WIDTH)).astype(np.float32)}
    columns: dict[str, list[Any]]
    if model == "image-classification":
        columns = {"image": [_bitmap(rng) for _ in range(min(count, 64))]}
    elif model == "speech-to-text":
        columns = {"audio": [_tone(200 * (1 + n), 1 + n / 2) for n in range(min(count, 16))]}
    elif model == "reranking":
        columns = {"query": reviews(count, (1, 1)), "document": texts(count)}
    else:
        columns = {"text": texts(count)}
    return {name: np.array(column, dtype=object)[:, None] for name, column in columns.items()}


def _bitmap(rng: Any) -> bytes:
    """Eight by eight coloured squares."""
    pixels = rng.integers(0, 256, (8, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1).tobytes()
    header = struct.pack("<2sI4xIIHHHH", b"BM", 26 + len(pixels), 26, 12, 64, 64, 1, 24)
    return header + pixels


def _tone(hertz: float, seconds: float, rate: int = 16_000) -> bytes:
    samples = 9000 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return content.getvalue()
