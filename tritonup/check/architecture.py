"""A language model's size: from its files, the local Hugging Face cache, or a table."""

import csv
import math
import os
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tritonup.check.vllm import Engine
from tritonup.repository.model import read_engine

_BILLIONS = re.compile(r"(?<![\w.])(\d{1,4}(?:\.\d{1,2})?)b(?![a-z0-9])", re.IGNORECASE)
_QUANTIZED = re.compile(r"awq|gptq|gguf|bnb|bit|fp[48]|int[48]|w\da\d|quant|oss", re.IGNORECASE)
# With any of these, the cache is smaller than layers times tokens.
_SPARING_ATTENTION = ("kv_lora_rank", "attention_chunk_size", "hybrid_override_pattern")
_SPARING_IN_GGUF = ("{}.attention.sliding_window", "{}.attention.kv_lora_rank", "{}.ssm.state_size")


@dataclass(frozen=True)
class Architecture:
    """Whatever is not known is 0 or empty."""

    weight_bytes: int = 0
    """As saved."""
    dtype: str = ""
    quantized: bool = False
    layers: int = 0
    heads: int = 0
    kv_heads: int = 0
    head_size: int = 0
    context: int = 0
    guessed: bool = False
    """Whether the size comes only from the model's name."""
    parameters: int = 0
    """Their number in a GGUF model, which the portable engine unpacks."""


def architecture_of(engine: Engine) -> Architecture:
    if engine.is_gguf:
        return _from_gguf(engine)
    if engine.folder:
        return _from_folder(engine.report.path(engine.folder))
    listed = _from_table(engine.model)
    if not (folder := cached_snapshot(engine)):
        return listed
    found = _from_folder(folder)
    if found.weight_bytes and (listed.guessed or found.weight_bytes >= listed.weight_bytes):
        return found
    # The cache may hold the config alone, or only some of the shards.
    if not listed.guessed:
        return listed
    return replace(found, weight_bytes=0 if found.quantized else listed.weight_bytes, guessed=True)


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


@cache
def _table() -> list[dict[str, str]]:
    text = Path(__file__).with_name("architectures.csv").read_text(encoding="ascii")
    return list(csv.DictReader(text.splitlines()))


def _from_table(name: str) -> Architecture:
    for row in _table():
        if re.fullmatch(row["name"], name, re.IGNORECASE):
            layers, heads, kv_heads, head_size, context = (
                int(row[key]) for key in ("layers", "heads", "kv_heads", "head_size", "context")
            )
            weights = int(float(row["billions"]) * 2e9)
            return Architecture(
                weights, row["dtype"], False, layers, heads, kv_heads, head_size, context
            )
    if count := _parameters_in(name):
        quantized = bool(_QUANTIZED.search(name))
        weights = count // 2 if quantized else count * 2
        return Architecture(weights, quantized=quantized, guessed=True)
    return Architecture(guessed=True)


def _parameters_in(name: str) -> int:
    size = _BILLIONS.search(name.rpartition("/")[2].replace("_", "-"))
    return int(float(size[1]) * 1e9) if size else 0


def _from_gguf(engine: Engine) -> Architecture:
    if not engine.headers:
        names = (engine.model, engine.on_hub.repository) if engine.on_hub else ()
        count = next(filter(None, map(_parameters_in, names)), 0)
        return Architecture(count // 2, quantized=True, guessed=True, parameters=count)
    first, tensors = engine.headers[0], [t for header in engine.headers for t in header.tensors]
    sparing = any(map(first.count, _SPARING_IN_GGUF))
    heads = first.count("{}.attention.head_count")
    return Architecture(
        weight_bytes=sum(tensor.size for tensor in tensors),
        quantized=True,
        layers=0 if sparing else first.count("{}.block_count"),
        heads=heads,
        kv_heads=first.count("{}.attention.head_count_kv") or heads,
        head_size=first.head_size,
        context=0 if "hf_config_path" in engine.values else first.count("{}.context_length"),
        parameters=sum(math.prod(tensor.shape) for tensor in tensors),
    )


def _from_folder(folder: Path) -> Architecture:
    outer = read_engine(folder / "config.json")
    inner = outer.get("text_config")
    config = {**outer, **inner} if isinstance(inner, dict) else outer

    def number(key: str) -> int:
        return value if type(value := config.get(key)) is int and 0 < value < 2**40 else 0

    heads = number("num_attention_heads")
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    rope = scaling.get("rope_type", scaling.get("type")) if isinstance(scaling, dict) else "other"
    kinds = config.get("layer_types")
    sparing = (
        any(config.get(key) for key in _SPARING_ATTENTION)
        or any("mamba" in key for key in config)
        or (number("sliding_window") and config.get("use_sliding_window", True))
        or (isinstance(kinds, list) and any(kind != "full_attention" for kind in kinds))
    )
    return Architecture(
        weight_bytes=_weight_bytes(folder),
        dtype=str(config.get("dtype") or config.get("torch_dtype") or ""),
        quantized=bool(config.get("quantization_config")),
        layers=0 if sparing else number("num_hidden_layers"),
        heads=heads,
        kv_heads=number("num_key_value_heads") or (1 if config.get("multi_query") else heads),
        head_size=number("head_dim") or number("hidden_size") // (heads or 2**40),
        # Other kinds of scaling stretch the context, each in its own way.
        context=number("max_position_embeddings") if rope in (None, "default", "llama3") else 0,
    )


def _weight_bytes(folder: Path) -> int:
    metadata = read_engine(folder / "model.safetensors.index.json").get("metadata")
    if isinstance(metadata, dict) and type(total := metadata.get("total_size")) is int:
        return min(max(total, 0), 2**50)
    # One form only, since a folder may hold the same weights in several.
    for pattern in ("model*.safetensors", "consolidated*.safetensors", "pytorch_model*.bin"):
        if files := [path for path in folder.glob(pattern) if path.is_file()]:
            return sum(path.stat().st_size for path in files)
    return 0
