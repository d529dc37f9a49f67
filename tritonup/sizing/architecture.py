"""What decides a language model's size: from its config, its GGUF header, or a table."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from tritonup.backends.served.vllm.gguf_header import Header
from tritonup.repository.model import read_engine

_BILLIONS = re.compile(r"(?<![\w.])(\d{1,4}(?:\.\d{1,2})?)b(?![a-z0-9])", re.IGNORECASE)
_MILLIONS = re.compile(r"(?<![\w.])(\d{2,3})m(?![a-z0-9])", re.IGNORECASE)
_GGUF_BITS = re.compile(r"(?<![a-z0-9])(?:[IT]?Q([1-8])|B?F(16|32))(?![a-z0-9])", re.IGNORECASE)
_QUANTIZED = re.compile(r"awq|gptq|gguf|bnb|bit|fp[48]|int[48]|w\da\d|quant|oss", re.IGNORECASE)
# With any of these, the cache is smaller than layers times tokens.
_SPARING_ATTENTION = ("kv_lora_rank", "attention_chunk_size", "hybrid_override_pattern")
_SPARING_IN_GGUF = ("{}.attention.sliding_window", "{}.attention.kv_lora_rank", "{}.ssm.state_size")
_WIDTH = ("hidden_size", "n_embd", "d_model")
_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_HEADS = ("num_attention_heads", "n_head", "n_heads")
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts")
_UNTIED = re.compile(r"llama|mistral|mixtral|qwen\w*|phi\w*")
_SMALL = 5 * 10**9  # Below this many parameters, most models have no output layer of their own.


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
    """Whether the size comes only from the model's name or its dimensions."""
    parameters: int = 0
    """Their number in a GGUF model, which the portable engine unpacks."""
    vocabulary: int = 0
    sparing: bool = False
    """Whether the cache may be smaller than these figures suggest."""
    window: int = 0
    windowed_layers: int = 0
    """Those of the layers that attend only to the last `window` tokens."""
    latent: int = 0
    """The values that a layer caches for a token, where it keeps them compressed."""
    width: int = 0
    tied: bool = False
    """Whether the embedding table is also the output layer. It is known only with `width`."""
    family: str = ""
    """Its `model_type`, or `custom` if it brings its own code."""

    @property
    def parameter_count(self) -> int:
        """0 for quantized weights that are not GGUF."""
        plain = 0 if self.quantized else self.weight_bytes // self.saved_element_bytes
        return self.parameters or plain

    @property
    def shares_table(self) -> bool:
        return self.tied if self.width else self.parameter_count < _SMALL

    @property
    def saved_element_bytes(self) -> int:
        return 2 if self.guessed or self.dtype in ("float16", "bfloat16") else 4


def text_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A model that also takes images keeps its language model's figures one level down."""
    inner = config.get("text_config")
    return {**config, **inner} if isinstance(inner, dict) else dict(config)


def number_in(config: Mapping[str, Any], *keys: str) -> int:
    """The first of these values that is a plausible count, or 0."""
    values = (config.get(key) for key in keys)
    return next((value for value in values if type(value) is int and 0 < value < 2**40), 0)


def from_config(given: Mapping[str, Any], weight_bytes: int = 0) -> Architecture:
    """`given` is a config.json."""
    config = text_config(given)
    heads, layers = number_in(config, *_HEADS), number_in(config, *_LAYERS)
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    rope = scaling.get("rope_type", scaling.get("type")) if isinstance(scaling, dict) else "other"
    kinds = listed if isinstance(listed := config.get("layer_types"), list) else []
    window = number_in(config, "sliding_window") if config.get("use_sliding_window", True) else 0
    period = number_in(config, "sliding_window_pattern") or 1
    windowed = kinds.count("sliding_attention") if kinds else layers - layers // period
    rank, family = number_in(config, "kv_lora_rank"), str(given.get("model_type") or "")[:40]
    return Architecture(
        weight_bytes=weight_bytes,
        dtype=str(config.get("dtype") or config.get("torch_dtype") or "")[:40],
        quantized=bool(config.get("quantization_config") or config.get("compression_config")),
        layers=layers,
        heads=heads,
        kv_heads=number_in(config, "num_key_value_heads")
        or (1 if config.get("multi_query") else heads),
        head_size=number_in(config, "head_dim") or number_in(config, *_WIDTH) // (heads or 2**40),
        # Other kinds of scaling stretch the context, each in its own way.
        context=number_in(config, "max_position_embeddings")
        if rope in (None, "default", "llama3")
        else 0,
        vocabulary=number_in(config, "vocab_size"),
        sparing=bool(window)
        or any(config.get(key) for key in _SPARING_ATTENTION)
        or any("mamba" in key for key in config)
        or any(kind != "full_attention" for kind in kinds),
        window=window,
        windowed_layers=min(windowed, layers) if window else 0,
        latent=rank and rank + number_in(config, "qk_rope_head_dim"),
        width=number_in(config, *_WIDTH),
        # A config that leaves the key out has its class's default.
        tied=bool(config.get("tie_word_embeddings", not _UNTIED.fullmatch(family))),
        family="custom" if given.get("auto_map") else family,
    )


def count_parameters(given: Mapping[str, Any]) -> int:
    """Roughly, from a config.json, as if the model were built like Llama."""
    config, shape = text_config(given), from_config(given)
    width, experts = number_in(config, *_WIDTH), number_in(config, *_EXPERTS)
    inner = number_in(config, *["moe_intermediate_size"] * bool(experts), "intermediate_size")
    attention = 2 * (shape.heads + shape.kv_heads) * shape.head_size
    feed_forward = (3 * inner or 8 * width) * (experts or 1)
    embeddings = shape.vocabulary * (1 if config.get("tie_word_embeddings", True) else 2)
    return shape.layers and width * (shape.layers * (attention + feed_forward) + embeddings)


def from_folder(folder: Path) -> Architecture:
    return from_config(read_engine(folder / "config.json"), _weight_bytes(folder))


def _weight_bytes(folder: Path) -> int:
    metadata = read_engine(folder / "model.safetensors.index.json").get("metadata")
    if isinstance(metadata, dict) and type(total := metadata.get("total_size")) is int:
        return min(max(total, 0), 2**50)
    # One form only, since a folder may hold the same weights in several.
    for pattern in ("model*.safetensors", "consolidated*.safetensors", "pytorch_model*.bin"):
        if files := [path for path in folder.glob(pattern) if path.is_file()]:
            return sum(path.stat().st_size for path in files)
    return 0


def from_gguf(headers: Sequence[Header]) -> Architecture:
    """`headers` are those of a model's parts, of which there is at least one."""
    first, tensors = headers[0], [tensor for header in headers for tensor in header.tensors]
    heads = first.count("{}.attention.head_count")
    embeddings = (t.shape[0] for t in tensors if t.name == "token_embd.weight" and t.shape)
    return Architecture(
        weight_bytes=sum(tensor.size for tensor in tensors),
        quantized=True,
        layers=first.count("{}.block_count"),
        heads=heads,
        kv_heads=first.count("{}.attention.head_count_kv") or heads,
        head_size=first.head_size,
        context=first.count("{}.context_length"),
        parameters=sum(math.prod(tensor.shape) for tensor in tensors),
        vocabulary=next(embeddings, 0),
        sparing=any(map(first.count, _SPARING_IN_GGUF)),
        width=first.count("{}.embedding_length"),
        tied=all(tensor.name != "output.weight" for tensor in tensors),
        family=first.architecture[:40],
    )


def from_gguf_names(*names: str) -> Architecture:
    """A guess from the names of a file and its repository."""
    count = next(filter(None, map(_parameters_in, names)), 0)
    # Such a repository is mostly named as the original is, under another owner.
    originals = (re.sub(r"(?i)^.*/([^/]*_)?|[-.]gguf$", "", name) for name in names)
    listed = next(filter(None, map(_listed_without_owner, originals)), Architecture())
    count = listed.parameter_count or count
    size = int(count * _bits_in(names[0] if names else "") / 8)
    return replace(
        listed, weight_bytes=size, dtype="", quantized=True, guessed=True, parameters=count
    )


def from_name(name: str) -> Architecture:
    """From the table of common models, or else a guess."""
    for row in _table():
        if re.fullmatch(row["name"], name, re.IGNORECASE):
            return _of_row(row)
    if count := _parameters_in(name):
        quantized = bool(_QUANTIZED.search(name))
        weights = count // 2 if quantized else count * 2
        return Architecture(weights, quantized=quantized, guessed=True)
    return Architecture(guessed=True)


@cache
def _table() -> list[dict[str, str]]:
    text = Path(__file__).with_name("architectures.csv").read_text(encoding="ascii")
    return list(csv.DictReader(text.splitlines()))


def _of_row(row: Mapping[str, str]) -> Architecture:
    counts = {key: int(row[key]) for key in row.keys() - {"name", "billions", "dtype"}}
    weights = int(float(row["billions"]) * 2e9)
    return replace(Architecture(weights, row["dtype"]), **counts)  # type: ignore[arg-type]


def _listed_without_owner(name: str) -> Architecture | None:
    rows = (r for r in _table() if re.fullmatch(r["name"].partition("/")[2], name, re.IGNORECASE))
    return next(map(_of_row, rows), None)


def _parameters_in(name: str) -> int:
    words = name.rpartition("/")[2].replace("_", "-")
    if size := _BILLIONS.search(words):
        return int(float(size[1]) * 1e9)
    return int(size[1]) * 10**6 if (size := _MILLIONS.search(words)) else 0


def _bits_in(name: str) -> float:
    """For each weight. Quantized blocks add half a bit for their scales."""
    found = _GGUF_BITS.findall(name)
    quantized, plain = found[-1] if found else ("4", "")
    return int(plain) if plain else int(quantized) + 0.5
