"""Fetches a model from Hugging Face. A host also runs this file alone, ahead of the load."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

# Numbered folders hold the stages of a sentence-transformers model.
_USUAL = (
    *("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.codes", "*.py"),
    *("model.safetensors", "model-*.safetensors"),
    *("[0-9]*_*/model*.safetensors", "[0-9]*_*/pytorch_model*.bin"),
)
_OLDER_WEIGHTS = ("pytorch_model.bin", "pytorch_model-*.bin")
_OTHER_FORMS = ("onnx/*", "openvino/*", "coreml/*", "checkpoint-*/*", "runs/*", ".*")


def wanted_files(names: Iterable[str]) -> list[str]:
    """Those of a model's files that the engine reads. Many models have their weights twice."""
    own = [name for name in names if not _matches(name, _OTHER_FORMS)]
    usual = [name for name in own if _matches(name, _USUAL)]
    has_weights = any(fnmatchcase(name, "model*.safetensors") for name in usual)
    return usual if has_weights else usual + [n for n in own if _matches(n, _OLDER_WEIGHTS)]


def download(name: str, revision: "str | None") -> Path:
    """The folder that holds `wanted_files`. Once it is full, the Hub need not be reachable."""
    from huggingface_hub import snapshot_download

    def fetch(patterns: "tuple[str, ...]") -> Path:
        chosen = {"allow_patterns": list(patterns), "ignore_patterns": list(_OTHER_FORMS)}
        return Path(snapshot_download(name, revision=revision, **chosen))  # type: ignore[call-overload]

    folder = fetch(_USUAL)
    return folder if any(folder.glob("model*.safetensors")) else fetch(_OLDER_WEIGHTS)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
