"""Writes a Hugging Face model as GGUF, in llama.cpp's layout. It needs `gguf` and NumPy alone."""

import json
import re

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
# Spelt out, so that the loader's own way to match names is not what tests it.
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"self_attn.{part}_norm": f"attn_{part}_norm" for part in "qk"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}
GEMMA_NAMES = NAMES | {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}


def write(path, architecture, values, tensors, *, parts=1):
    """`tensors` maps a name to an array, or to packed bytes and their type."""
    most = -(-len(tensors) // parts) if parts > 1 else 0
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=most)
    for key, value in values.items():
        kind = gguf.GGUFValueType.get_type(value)
        writer.add_key_value(
            key.format(architecture), value, kind.UINT32 if kind is kind.INT32 else kind
        )
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def sizes(config):
    return {
        "{}.block_count": config["num_hidden_layers"],
        "{}.context_length": config["max_position_embeddings"],
        "{}.embedding_length": config["hidden_size"],
        "{}.feed_forward_length": config["intermediate_size"],
        "{}.attention.head_count": config["num_attention_heads"],
        "{}.attention.head_count_kv": config["num_key_value_heads"],
        "{}.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
    }


def vocabulary(folder):
    """SmolLM2's tokenizer and chat template."""
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    control = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if token in control else 1 for token in tokens],
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in merges],
        "tokenizer.ggml.bos_token_id": ids[config["bos_token"]],
        "tokenizer.ggml.eos_token_id": ids[config["eos_token"]],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": config["chat_template"],
    }


def convert(architecture, weights, head_size):
    """Float32 arrays under transformers' names, as llama.cpp names and arranges them."""
    tensors = {}
    for name, array in weights.items():
        layer, part, suffix = re.fullmatch(r"(?:model\.layers\.(\d+)\.)?(.+)\.(\w+)", name).groups()
        role = (GEMMA_NAMES if architecture == "gemma3" else NAMES)[part]
        if architecture == "gemma3" and role.endswith("norm"):
            array = array + 1
        if architecture == "llama" and role in ("attn_q", "attn_k"):
            array = array[interleaved(len(array), head_size)]
        tensors[f"blk.{layer}.{role}.{suffix}" if layer else f"{role}.{suffix}"] = array
    return tensors


def interleaved(rows, head_size):
    """In each head, the rows 0, half, 1, half + 1 and so on."""
    row = np.arange(rows)
    return row - row % head_size + row % head_size // 2 + row % 2 * (head_size // 2)


def in_four_bits(tensors):
    """Q4_0, with the embedding in 8 bits and the norms in float32, as `llama-quantize` does it."""
    kinds = {name: Type.Q8_0 if "embd" in name else Type.Q4_0 for name in tensors}
    return {
        name: (gguf.quantize(array, kinds[name]), kinds[name]) if array.ndim == 2 else array
        for name, array in tensors.items()
    }
