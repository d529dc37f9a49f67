"""A tokenizer's files, from a folder or from Hugging Face."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tritonup.errors import InferenceError

Find = Callable[[str], Path | None]
"""Gives the path of a model's file, or `None` if the model has no such file."""


def finder(name: str, revision: str | None, token: str | None) -> Find:
    if Path(name).is_dir():
        return partial(_in_folder, Path(name))
    return partial(_on_hub, name, revision, token)


def _in_folder(folder: Path, file: str) -> Path | None:
    return folder / file if (folder / file).is_file() else None


def _on_hub(name: str, revision: str | None, token: str | None, file: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache  # Slow to import.

    try:
        # The cache also remembers that a file is not there, and then spares a request.
        cached = try_to_load_from_cache(name, file, revision=revision)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        return Path(hf_hub_download(name, file, revision=revision, token=token))
    except Exception as error:  # Its HTTP library, and so its errors, change between releases.
        offline = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not offline:
            return None
        if offline and file == "chat_template.jinja":  # Most models keep it in their config.
            return None
        reason = str(error).strip().partition("\n")[0]
        raise InferenceError(
            f"Could not get {file} of {name} from Hugging Face: {reason}\nA gated model "
            "needs HF_TOKEN. Or name a folder or a file with --chat-template."
        ) from None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InferenceError(f"Cannot read {path} as UTF-8 text: {error}") from None


def read_json(path: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path))) if path else {}
    except (ValueError, TypeError):
        raise InferenceError(f"{path} is not a JSON object. Download it again.") from None
