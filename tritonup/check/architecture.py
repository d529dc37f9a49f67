"""A language model's size, from the best source at hand: its files, its record, or the cache."""

import os
from dataclasses import replace
from pathlib import Path

from tritonup.check.vllm import Engine
from tritonup.sizing.architecture import (
    Architecture,
    from_folder,
    from_gguf,
    from_gguf_names,
    from_name,
)
from tritonup.sizing.language import LanguageModel
from tritonup.sizing.record import recorded

__all__ = ["Architecture", "architecture_of", "cached_snapshot", "portable_language"]


def architecture_of(engine: Engine) -> Architecture:
    if engine.is_gguf:
        shape = _of_gguf(engine)
        return replace(shape, context=0) if "hf_config_path" in engine.values else shape
    if engine.folder:
        return from_folder(engine.report.path(engine.folder))
    if shape_on_record := recorded(engine.report.path(engine.path), engine.model):
        return shape_on_record
    listed = from_name(engine.model)
    if not (folder := cached_snapshot(engine)):
        return listed
    found = from_folder(folder)
    if found.weight_bytes and (listed.guessed or found.weight_bytes >= listed.weight_bytes):
        return found
    # The cache may hold the config alone, or only some of the shards.
    if not listed.guessed:
        return listed
    return replace(found, weight_bytes=0 if found.quantized else listed.weight_bytes, guessed=True)


def portable_language(engine: Engine) -> LanguageModel:
    """The model as the portable engine runs it, without the keys that only vLLM heeds."""
    values = {key: value for key, value in engine.values.items() if key not in engine.savings}
    return LanguageModel(values, architecture_of(engine), unpacks=True)


def cached_snapshot(engine: Engine, key: str = "model") -> Path | None:
    """The model's folder in this computer's Hugging Face cache."""
    from huggingface_hub import try_to_load_from_cache  # Slow to import, and seldom needed.

    try:
        found = try_to_load_from_cache(
            engine.values[key],
            "config.json",
            cache_dir=os.environ.get("HF_HUB_CACHE"),
            revision=engine.values.get("revision" if key == "model" else f"{key}_revision"),
        )
    except (OSError, ValueError):
        return None
    return Path(found).parent if isinstance(found, str) else None


def _of_gguf(engine: Engine) -> Architecture:
    if engine.headers:
        return from_gguf(engine.headers)
    names = (engine.model, engine.on_hub.repository) if engine.on_hub else ()
    return recorded(engine.report.path(engine.path), engine.model) or from_gguf_names(*names)
