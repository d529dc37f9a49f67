"""Transformers of one very wide layer, for which a long text alone is too much for any GPU.

So the checks need not fill the GPU, which other programs may be using.
"""

import json
import math
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ("?", "a", "b", "end")
LONGEST = 2**18
ENCODER_WIDTH, DECODER_WIDTH = 2**20, 2**22
_HIDDEN = 8
_SQUARE, _VECTOR = (_HIDDEN, _HIDDEN), (_HIDDEN,)

Shapes = dict[str, tuple[int, ...]]


def write_encoder(folder: Path) -> int:
    """Returns the number of its parameters."""
    layers = {f"attention.self.{part}": _SQUARE for part in ("query", "key", "value")}
    layers |= {"attention.output.dense": _SQUARE, "attention.output.LayerNorm": _VECTOR}
    layers |= {"intermediate.dense": (ENCODER_WIDTH, _HIDDEN), "output.LayerNorm": _VECTOR}
    layers |= {"output.dense": (_HIDDEN, ENCODER_WIDTH)}
    layers = {f"encoder.layer.0.{name}": shape for name, shape in layers.items()}
    layers["embeddings.LayerNorm"] = _VECTOR
    shapes: Shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    for table, rows in (("word", len(WORDS)), ("position", LONGEST), ("token_type", 2)):
        shapes[f"embeddings.{table}_embeddings.weight"] = (rows, _HIDDEN)
    return _write(folder, shapes, model_type="bert", intermediate_size=ENCODER_WIDTH)


def write_decoder(folder: Path) -> int:
    """Returns the number of its parameters."""
    layers = {f"self_attn.{part}_proj": _SQUARE for part in "qkvo"}
    layers |= {f"mlp.{part}_proj": (DECODER_WIDTH, _HIDDEN) for part in ("gate", "up")}
    layers |= {"mlp.down_proj": (_HIDDEN, DECODER_WIDTH)}
    layers |= {"input_layernorm": _VECTOR, "post_attention_layernorm": _VECTOR}
    shapes: Shapes = {f"model.layers.0.{name}.weight": shape for name, shape in layers.items()}
    shapes |= {"model.embed_tokens.weight": (len(WORDS), _HIDDEN), "model.norm.weight": _VECTOR}
    own = {"tie_word_embeddings": True, "eos_token_id": WORDS.index("end"), "dtype": "bfloat16"}
    return _write(folder, shapes, model_type="llama", intermediate_size=DECODER_WIDTH, **own)


def _write(folder: Path, shapes: Shapes, **config: object) -> int:
    """Without transformers, whose newer releases write files that an image's may not read."""
    folder.mkdir(parents=True)
    config |= {"hidden_size": _HIDDEN, "num_hidden_layers": 1, "num_attention_heads": 1}
    config |= {"vocab_size": len(WORDS), "max_position_embeddings": LONGEST}
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    options = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": LONGEST}
    (folder / "tokenizer_config.json").write_text(json.dumps(options))

    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    noise = np.random.default_rng(0).normal(0, 0.01, 100_003).astype("<f2")
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        np.resize(noise, end // 2).tofile(file)
    return end // 2
