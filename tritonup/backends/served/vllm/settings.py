"""`model.json`: the vLLM engine arguments that mean something to this engine."""

import json
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from .gguf_files import split_quantization

DTYPES = {
    "auto": "auto",
    "half": "float16",
    "float16": "float16",
    "bfloat16": "bfloat16",
    "float": "float32",
    "float32": "float32",
}


@dataclass(frozen=True)
class Settings:
    model: str
    tokenizer: str | None = None
    revision: str | None = None
    tokenizer_revision: str | None = None
    download_dir: str | None = None
    trust_remote_code: bool = False
    dtype: str = "auto"
    max_model_len: int | None = None
    max_num_seqs: int = 256
    max_num_batched_tokens: int = 512
    kv_cache_memory_bytes: int | None = None
    gpu_memory_utilization: float = 0.9
    hf_config_path: str | None = None
    enable_prefix_caching: bool = True


def read(version_dir: Path) -> tuple[Settings, list[str]]:
    """The settings, and the keys that only vLLM has a use for."""
    try:
        given = json.loads((version_dir / "model.json").read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"model.json cannot be read: {error}") from None
    if not isinstance(given, dict) or not given.get("model"):
        raise ValueError('model.json must name a model: {"model": "OWNER/NAME"}.')
    given["max_model_len"] = _length(given.get("max_model_len"))
    known = {each.name: each.type for each in fields(Settings)}
    values = {key: value for key, value in given.items() if key in known and value is not None}
    for key, value in values.items():
        _check(key, value, known[key])
    for key in values.keys() & {"model", "tokenizer", "hf_config_path"}:
        if (version_dir / split_quantization(values[key])[0]).exists():
            values[key] = str(version_dir / values[key])
    # `quantization` and `load_format` may say what the model's name has said already.
    ignored = (key for key in given.keys() - known.keys() if given[key] != "gguf")
    return Settings(**values), sorted(ignored)


def _length(value: Any) -> Any:
    """vLLM also takes "8k" for 8000, "8K" for 8192, and -1 or "auto" for the model's own."""
    if isinstance(value, str) and (match := re.fullmatch(r"([0-9]+)([kK]?)", value)):
        return int(match[1]) * {"": 1, "k": 1000, "K": 1024}[match[2]]
    return None if value in (-1, "auto") else value


def _check(key: str, value: Any, kind: Any) -> None:
    if key == "dtype":
        valid, expected = isinstance(value, str) and value in DTYPES, f"one of {list(DTYPES)}"
    elif kind is float:
        valid, expected = type(value) in (int, float) and 0 < value <= 1, "above 0 and at most 1"
    elif kind is bool:
        valid, expected = isinstance(value, bool), "true or false"
    elif isinstance(0, kind):
        valid, expected = type(value) is int and value > 0, "a whole number above 0"
    else:
        valid, expected = isinstance(value, str), "a string"
    if not valid:
        raise ValueError(f"{key} in model.json must be {expected}, not {value!r}.")
