"""Language models for `benchmarks.memory`, each as a bfloat16 checkpoint and as GGUF files."""

import json
import math
import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from tests.support import gguf_writer
from tests.support.gguf_writer import Type

Weights = Mapping[str, Any]
_COMMON = {"tie_word_embeddings": True, "dtype": "bfloat16", "rms_norm_eps": 1e-5}
_COMMON |= {"max_position_embeddings": 8192}
_KEYS = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
_KEYS += ("num_attention_heads", "num_key_value_heads")
# The shapes of Llama 3.2 1B and of Qwen2.5 0.5B.
RANDOM = {
    kind: _COMMON | dict(zip(_KEYS, sizes, strict=True)) | {"model_type": kind}
    for kind, sizes in {
        "llama": (128256, 2048, 8192, 16, 32, 8),
        "qwen2": (151936, 896, 4864, 24, 14, 2),
    }.items()
}


def trained_weights(snapshot: Path) -> Weights:
    """Those of a bfloat16 checkpoint, in float32."""
    data = (snapshot / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entries = json.loads(data[8:start])
    entries.pop("__metadata__", None)

    def widened(entry: Mapping[str, Any]) -> Any:
        place, shape = start + entry["data_offsets"][0], entry["shape"]
        halves = np.frombuffer(data, np.uint16, math.prod(shape), place)
        return (halves.astype(np.uint32) << 16).view(np.float32).reshape(shape)

    return {name: widened(entry) for name, entry in entries.items()}


def random_weights(config: Mapping[str, Any]) -> Weights:
    """Tensors of one shape are one array, so that this takes little time and memory."""
    generator = np.random.default_rng(0)
    array = cache(lambda *shape: (generator.random(shape, np.float32) - 0.5) / 20)
    width, inner = config["hidden_size"], config["intermediate_size"]
    narrow = width // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {"self_attn.o_proj": (width, width), "mlp.down_proj": (width, inner)}
    shapes |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (inner, width))
    shapes |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (width,))
    layer = {f"{name}.weight": array(*shape) for name, shape in shapes.items()}
    for part, rows in {"q": width, "k": narrow, "v": narrow}.items():
        layer[f"self_attn.{part}_proj.weight"] = array(rows, width)
        if config["model_type"] == "qwen2":
            layer[f"self_attn.{part}_proj.bias"] = array(rows)
    return {
        "model.embed_tokens.weight": array(config["vocab_size"], width),
        "model.norm.weight": array(width),
        **{
            f"model.layers.{number}.{name}": weight
            for number in range(config["num_hidden_layers"])
            for name, weight in layer.items()
        },
    }


def write_checkpoint(
    folder: Path, config: Mapping[str, Any], weights: Weights, snapshot: Path
) -> None:
    """With the tokenizer of `snapshot`."""
    folder.mkdir(parents=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(snapshot / name, folder / name)
    (folder / "config.json").write_text(json.dumps(config))
    entries, end = {}, 0
    for name, weight in weights.items():
        places = [end, end := end + 2 * weight.size]
        entries[name] = {"dtype": "BF16", "shape": weight.shape, "data_offsets": places}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with (folder / "model.safetensors").open("wb") as stream:
        stream.write(len(header).to_bytes(8, "little") + header)
        for weight in weights.values():
            weight.view(np.uint16)[..., 1::2].copy().tofile(stream)


def write_gguf(
    path: Path, config: Mapping[str, Any], weights: Weights, snapshot: Path, kind: Type
) -> None:
    """With the vocabulary of `snapshot`, filled up to the model's size."""
    values = gguf_writer.sizes(config) | gguf_writer.vocabulary(snapshot)
    values["{}.rope.freq_base"] = float(config.get("rope_theta", 10000))
    spare = range(len(values["tokenizer.ggml.tokens"]), config["vocab_size"])
    values["tokenizer.ggml.tokens"] += [f"spare{number}" for number in spare]
    values["tokenizer.ggml.token_type"] += [1] * len(spare)
    head_size = config["hidden_size"] // config["num_attention_heads"]
    tensors = gguf_writer.convert(config["model_type"], weights, head_size)
    distinct = {id(array): array for array in tensors.values() if array.ndim == 2}
    packed = {key: (gguf.quantize(array, kind), kind) for key, array in distinct.items()}
    tensors = {name: packed.get(id(array), array) for name, array in tensors.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    gguf_writer.write(path, config["model_type"], values, tensors)
