"""The request with which a model is proved, if its author supplies one."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonup.repository.findings import FaultyFile
from tritonup.repository.text import read_json

SAMPLE = "sample_request.json"


@dataclass(frozen=True)
class Sample:
    """Values by input name, and the request's parameters."""

    inputs: dict[str, Any]
    parameters: dict[str, Any]


def read_sample(folder: Path) -> Sample | None:
    """The model's `sample_request.json`, in which `{"b64": "…"}` stands for bytes."""
    path = folder / SAMPLE
    if not path.is_file():
        return None
    match read_json(path, _bytes):
        case {"inputs": dict(inputs), **rest} if set(rest) <= {"parameters"}:
            if isinstance(parameters := rest.get("parameters", {}), dict):
                return Sample(inputs, parameters)
    raise FaultyFile(
        path,
        'It must look like {"inputs": {"NAME": VALUE}, "parameters": {}}.',
        "Give each input's value under its name; the parameters may be left out.",
        1,
    )


def _bytes(item: dict[str, Any]) -> Any:
    return base64.b64decode(item["b64"], validate=True) if set(item) == {"b64"} else item
