"""`size.json`, which lies beside a language model's `model.json` and sizes it without the Hub.

vLLM refuses any key in `model.json` that it does not know, so the figures need their own file.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tritonup.backends.served.vllm.gguf_header import Header
from tritonup.repository.findings import FaultyFile
from tritonup.repository.text import line_of_key, read_json, read_text
from tritonup.sizing.architecture import (
    Architecture,
    count_parameters,
    from_config,
    from_gguf,
    from_gguf_names,
    number_in,
    text_config,
)
from tritonup.sizing.language import SEQUENCES

RECORD = "size.json"
# Room for a long document. Many models read 16 times as much, with a cache larger than they are.
_LENGTH = 8192
# vLLM takes the least of these for a model's context.
_CONTEXT_KEYS = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "model_max_length"),
    *("max_target_positions", "max_sequence_length", "max_seq_length", "seq_len"),
)
_AGAIN = "Delete this file, or run `tritonup add` again to measure the model."


@dataclass(frozen=True)
class Sized:
    keys: dict[str, int]
    """For the model's `model.json`."""
    files: dict[str, bytes]
    """By their paths in the model's folder."""


def size_files(
    model: str, config: Mapping[str, Any], *, weight_bytes: int = 0, parameters: int = 0
) -> Sized:
    """For the `model` of a model.json, whose config.json is `config`. What is unknown stays 0."""
    shape = from_config(config, weight_bytes)
    if parameters and not shape.quantized:  # The count of packed weights would mislead.
        shape = replace(shape, weight_bytes=parameters * shape.saved_element_bytes)
    elif not weight_bytes:
        guess = count_parameters(config) * (1 if shape.quantized else 2)
        shape = replace(shape, weight_bytes=guess, guessed=True)
    text = text_config(config)
    limits = (number_in(text, key) for key in _CONTEXT_KEYS)
    return _sized(model, shape, min(filter(None, limits), default=0))


def size_gguf_files(model: str, headers: Sequence[Header], *, weight_bytes: int = 0) -> Sized:
    """`headers` are those of the file's parts. Without them, `weight_bytes` is the parts' size."""
    if headers:
        shape = from_gguf(headers)
    else:
        shape = from_gguf_names(model, model.rpartition("/")[0])
        shape = replace(shape, weight_bytes=weight_bytes or shape.weight_bytes)
    # Hardly any model reads less than 2,048 tokens, and its own limit may not fit.
    return _sized(model, shape, shape.context or 2048)


def _sized(model: str, shape: Architecture, context: int) -> Sized:
    keys = {"max_model_len": min(context, _LENGTH)} if context else {}
    # On large cards vLLM's own default is higher, and takes gigabytes for sampling.
    keys["max_num_seqs"] = SEQUENCES
    record = {"model": model} | {key: value for key, value in asdict(shape).items() if value}
    return Sized(keys, {f"1/{RECORD}": f"{json.dumps(record, indent=2)}\n".encode()})


def read_record(path: Path, model: str) -> Architecture:
    """Raises `FaultyFile` if the file is damaged, or is about another model."""
    given, blank = read_json(path), asdict(Architecture())
    if not isinstance(given, dict):
        raise FaultyFile(path, "It must hold a JSON object.", _AGAIN, 1)
    if given.get("model") != model:
        cause = f"It does not describe `{model}`, which model.json names."
        raise FaultyFile(path, cause, _AGAIN, line_of_key(read_text(path), "model"))
    values = {key: given[key] for key in blank if key in given}
    for key, value in values.items():
        if type(value) is not type(blank[key]) or (type(value) is int and not 0 <= value < 2**50):
            cause = f"`{key}` cannot be {json.dumps(value)[:60]}."
            raise FaultyFile(path, cause, _AGAIN, line_of_key(read_text(path), key))
    return Architecture(**values)


def recorded(settings: Path, model: str) -> Architecture | None:
    """What a sound record beside the model.json `settings` says."""
    try:
        shape = read_record(settings.with_name(RECORD), model)
    except FaultyFile:
        return None
    return shape if shape.weight_bytes else None
