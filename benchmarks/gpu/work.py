"""Each race's requests, as Triton and as the peers take them, and when two answers agree."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import LONG, reviews, stories
from benchmarks.wrk import JSON

COMPARED = 32
_APART = 0.25  # Rounding leaves a tenth of this, and other weights give more than 1.
_HEADER_BYTES = 200


def numbers_agree(theirs: Sequence[Any], ours: Sequence[Any]) -> tuple[bool, str]:
    """Random weights answer all inputs much alike, so the measure is how much answers differ."""
    spread = np.linalg.norm(ours - np.mean(ours, 0))
    apart = np.linalg.norm(np.subtract(theirs, ours)) / spread if spread else np.inf
    return bool(apart <= _APART), f"answers differ by {apart:.2g} of their spread"


def texts_agree(theirs: Sequence[str], ours: Sequence[str]) -> tuple[bool, str]:
    """With random weights in half precision, many choices of a token can go either way."""
    same = sum(bool(one) and one == other for one, other in zip(theirs, ours, strict=True))
    return same >= len(ours) / 4, f"{same} of {len(ours)} answers are the same"


@dataclass(frozen=True)
class Work:
    model: str
    output: str
    for_triton: Sequence[Any]
    """Bytes, or what to send as JSON."""
    for_peers: Sequence[Any]
    headers: Mapping[str, str] = field(default_factory=lambda: JSON)
    """For Triton."""
    route: str = "infer"
    clients: int = 256
    counter: str = ""
    """The key that counts an answer's tokens."""
    agree: Callable[[Any, Any], tuple[bool, str]] = numbers_agree
    when_compared: Mapping[str, Any] = field(default_factory=dict)
    """What to change in a request whose answer is compared."""

    def read(self, answer: Mapping[str, Any]) -> Any:
        return answer["outputs"][0]["data"] if "outputs" in answer else answer[self.output]


def texts(model: str, *, long: bool) -> Work:
    output = "embedding" if model == "embedding" else "probs"
    given = reviews(sentences=LONG) if long else reviews()
    for_triton = [_request("text", output, data=[text]) for text in given]
    return Work(model, output, for_triton, [{"text": text} for text in given])


def photos(model: str, folder: Path) -> Work:
    """Triton takes a file's bytes after a JSON header and their length."""
    files, bodies = [path.read_bytes() for path in sorted(folder.glob("*.jpg"))], []
    for file in files:
        header = _request("image", "probs", parameters={"binary_data_size": 4 + len(file)})
        padded = json.dumps(header).encode().ljust(_HEADER_BYTES)
        bodies.append(padded + len(file).to_bytes(4, "little") + file)
    headers = {"Inference-Header-Content-Length": str(_HEADER_BYTES)}
    return Work(model, "probs", bodies, files, headers)


def prompts(model: str, *, short: bool) -> Work:
    """No two start alike, so a server that keeps what it has read gains nothing.

    All answers are equally long, so `generate` wastes no step on one that has ended.
    """
    tokens = 4 if short else 64
    asked = [(f"{number}. {prompt}", tokens) for number, (prompt, _) in enumerate(stories(2048))]
    switches = {"exclude_input_in_output": True, "return_num_output_tokens": True}
    greedy = switches | {"ignore_eos": True, "temperature": 0}
    return Work(
        model,
        "text_output",
        [{"text_input": prompt, "max_tokens": tokens} | greedy for prompt, tokens in asked],
        [{"prompt": prompt, "max_tokens": tokens} for prompt, tokens in asked],
        route="generate",
        clients=32,
        counter="num_output_tokens",
        agree=texts_agree,
        when_compared={"max_tokens": 2},
    )


def _request(name: str, output: str, **content: Any) -> dict[str, Any]:
    tensor = {"name": name, "datatype": "BYTES", "shape": [1, 1], **content}
    return {"inputs": [tensor], "outputs": [{"name": output}]}
