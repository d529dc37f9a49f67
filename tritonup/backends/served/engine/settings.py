"""The engine's tasks, and what a model's `model.json` may say. It needs no installed package."""

import difflib
from dataclasses import dataclass, fields
from typing import Any

BACKEND = "tritonup"
PRECISIONS = ("auto", "float32", "float16", "bfloat16")
GPU_BATCH_TOKENS = 16_384
CPU_BATCH_TOKENS = 1024  # More would not stay in a core's cache.

_TRANSFORMERS = ("torch", "transformers>=4.56")
_STRING, _FLOAT = "TYPE_STRING", "TYPE_FP32"


@dataclass(frozen=True)
class Task:
    """Tensors map a name to its data type. A task with none takes them from the model's file."""

    inputs: dict[str, str]
    outputs: dict[str, str]
    requirements: tuple[str, ...]


TASKS = {
    "embedding": Task({"text": _STRING}, {"embedding": _FLOAT}, _TRANSFORMERS),
    "reranking": Task({"query": _STRING, "document": _STRING}, {"score": _FLOAT}, _TRANSFORMERS),
    "text-classification": Task(
        {"text": _STRING}, {"probs": _FLOAT, "label": _STRING}, _TRANSFORMERS
    ),
    "image-classification": Task(
        {"image": _STRING}, {"probs": _FLOAT, "label": _STRING}, ("pillow", *_TRANSFORMERS)
    ),
    "speech-to-text": Task({"audio": _STRING}, {"text": _STRING}, ("av", *_TRANSFORMERS)),
    "torch-export": Task({}, {}, ("torch",)),
    "scikit-learn": Task({}, {}, ("scikit-learn",)),
}


@dataclass(frozen=True)
class Settings:
    task: str
    model: str
    """A Hugging Face id, or a folder or file beside `model.json`."""
    revision: str | None = None
    parameters: int | None = None
    """How many the model has. Only tritonup reads it, to size the model without the Hub."""
    precision: str = "auto"
    trust_remote_code: bool = False
    code_revision: str | None = None
    """The commit of remote code that is kept in another repository."""
    max_length: int | None = None
    max_batch_tokens: int | None = None


class BadSetting(ValueError):
    def __init__(self, key: str, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.key, self.cause, self.fix = key, cause, fix


def parse(given: Any) -> Settings:
    """Raises `BadSetting`. A key that is null counts as left out."""
    example = 'Write {"task": "embedding", "model": "ORGANISATION/NAME"}.'
    if not isinstance(given, dict):
        raise BadSetting("", "model.json must hold a JSON object.", example)
    keys = [field.name for field in fields(Settings)]
    for key in given:
        if key not in keys:
            raise BadSetting(key, f"`{key[:80]}` is not a key of model.json.", _choose(key, keys))
    values = {key: value for key, value in given.items() if value is not None}
    for key in ("task", "model"):
        if key not in values:
            raise BadSetting("", f"model.json has no `{key}`.", example)
    for key, value in values.items():
        _check(key, value)
    return Settings(**values)


def _check(key: str, value: Any) -> None:
    if key in ("parameters", "max_length", "max_batch_tokens"):
        if type(value) is not int or not 0 < value < 2**53:
            raise BadSetting(key, f"`{key}` must be a whole number above 0.", "Write one, or none.")
    elif key == "trust_remote_code":
        if not isinstance(value, bool):
            raise BadSetting(key, f"`{key}` must be true or false.", "Write it without quotes.")
    elif not isinstance(value, str) or not value.strip():
        raise BadSetting(key, f"`{key}` must be a text.", "Write it in double quotes.")
    choices = {"task": list(TASKS), "precision": list(PRECISIONS)}.get(key)
    if choices and value not in choices:
        raise BadSetting(key, f"There is no {key} `{value[:80]}`.", _choose(value, choices))


def _choose(given: str, choices: list[str]) -> str:
    near = difflib.get_close_matches(given[:80], choices, n=1)
    return f"Did you mean `{near[0]}`?" if near else f"Choose from {', '.join(choices)}."
