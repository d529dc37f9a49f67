"""The request with which a model is proved, if its author supplies one."""

import base64
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tritonup.errors import suggest
from tritonup.repository.findings import FaultyFile, quoted
from tritonup.repository.text import line_of_key, read_json, read_text

SAMPLE = "sample_request.json"
_KEYS = ("inputs", "parameters", "outputs", "tolerance")


@dataclass(frozen=True)
class Sample:
    """Values by input name, the request's parameters, and what the answer should be."""

    inputs: dict[str, Any]
    parameters: dict[str, Any]
    outputs: dict[str, Any] = field(default_factory=dict)
    tolerance: float = 1e-4


def read_sample(folder: Path) -> Sample | None:
    """The model's `sample_request.json`, in which `{"b64": "…"}` stands for bytes."""
    path = folder / SAMPLE
    if not path.is_file():
        return None
    content = read_json(path, _bytes)

    def refuse(key: str, cause: str, fix: str) -> FaultyFile:
        return FaultyFile(path, cause, fix, line_of_key(read_text(path), key))

    given = {"parameters": {}, "outputs": {}, **content} if isinstance(content, dict) else {}
    for key in given:
        if key not in _KEYS:
            fix = suggest(key[:80], _KEYS).strip() or f"The keys are {quoted(_KEYS)}."
            raise refuse(key, f"`{key[:80]}` is not a key of a sample request.", fix)
    for key in ("inputs", "parameters", "outputs"):
        if not isinstance(given.get(key), dict):
            cause = f'It must look like {{"{key}": {{"NAME": VALUE}}}}.'
            raise refuse(key, cause, "Give each value under its name.")
    tolerance = given.get("tolerance", Sample.tolerance)
    if type(tolerance) not in (int, float) or not 0 <= tolerance <= sys.float_info.max:
        raise refuse("tolerance", "`tolerance` must be 0 or more.", "Write a number such as 0.001.")
    return Sample(given["inputs"], given["parameters"], given["outputs"], float(tolerance))


def _bytes(item: dict[str, Any]) -> Any:
    return base64.b64decode(item["b64"], validate=True) if set(item) == {"b64"} else item
