"""The request with which a model is proved, if its author supplies one."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonup.errors import RepositoryError
from tritonup.repository.config import read_text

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
    try:
        content = json.loads(read_text(path), object_hook=_bytes)
    except (ValueError, TypeError, RecursionError) as error:
        raise RepositoryError(f"{path} is not valid JSON: {error}.") from None
    match content:
        case {"inputs": dict(inputs), **rest} if set(rest) <= {"parameters"}:
            if isinstance(parameters := rest.get("parameters", {}), dict):
                return Sample(inputs, parameters)
    raise RepositoryError(
        f'{path} must look like {{"inputs": {{"NAME": VALUE}}, "parameters": {{}}}}; '
        "the parameters may be left out."
    )


def _bytes(item: dict[str, Any]) -> Any:
    return base64.b64decode(item["b64"], validate=True) if set(item) == {"b64"} else item
