"""A Hugging Face model that travels in a vLLM model's folder: whether its weights are all there."""

import json
from pathlib import Path

from tritonup.check.vllm import Engine
from tritonup.repository.findings import quoted
from tritonup.repository.text import MOST_BYTES

_INDEXES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")
_MOST_HEADER_BYTES = 16 * MOST_BYTES


def check_checkpoint(engine: Engine) -> list[str]:
    """Returns the files that hold the weights, each of which `check_stray_files` judges."""
    report, folder = engine.report, engine.folder
    held = set(report.source.listing.names_in(folder)) if folder else set()
    if "config.json" not in held or engine.values.get("load_format", "auto") != "auto":
        return []
    if any(name.startswith("consolidated") for name in held):  # Mistral's form, which vLLM prefers.
        return []
    index = next((name for name in _INDEXES if name in held), None)
    names = shards_of(report.path(f"{folder}/{index}")) if index else []
    # A repository that was cloned in part has pointers for the forms that are not used.
    for ending in (".safetensors", (".bin", ".pt")):
        names = names or sorted(name for name in held if name.endswith(ending))
    paths = [f"{folder}/{name}" for name in names]
    listing = report.source.listing
    if absent := [p for p in paths if p not in listing.files and p not in listing.broken]:
        cause = f"It lists {quoted(path.removeprefix(f'{folder}/') for path in absent)}"
        fix = "Download the whole model."
        report.in_file("error", f"{folder}/{index}", f"{cause}, which the folder lacks.", fix)
    elif not paths:
        cause = f"The folder `{engine.model}` has a config, and no weights in a known form."
        engine.add("warning", "model", cause, "Put the model's safetensors files in it.")
    return paths


def shards_of(index: Path) -> list[str]:
    try:
        with index.open("rb") as stream:
            places = json.loads(stream.read(_MOST_HEADER_BYTES))["weight_map"]
        return sorted(set(map(str, places.values())))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []
