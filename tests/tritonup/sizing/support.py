"""Model folders as `tritonup add` writes them, with the configs of well-known models."""

import json

from tests.tritonup.check.support.build import tensor
from tritonup.sizing.record import size_files

COMMIT = "1" * 40


def config(layers, heads, kv_heads, width, inner, vocabulary, context, **more):
    keys = ("num_hidden_layers", "num_attention_heads", "num_key_value_heads", "hidden_size")
    keys += ("intermediate_size", "vocab_size", "max_position_embeddings")
    figures = (layers, heads, kv_heads, width, inner, vocabulary, context)
    return dict(zip(keys, figures, strict=True)) | {"torch_dtype": "bfloat16"} | more


UNTIED = {"tie_word_embeddings": False}
# Each with its number of parameters.
SMOLLM = config(30, 9, 3, 576, 1536, 49152, 8192), 134_515_008
QWEN_1_5B = config(28, 12, 2, 1536, 8960, 151936, 32768), 1_543_714_304
LLAMA_3B = config(28, 24, 8, 3072, 8192, 128256, 131072), 3_212_749_824
LLAMA_8B = config(32, 32, 8, 4096, 14336, 128256, 131072, **UNTIED), 8_030_261_248
QWEN3_8B = config(36, 32, 8, 4096, 12288, 151936, 40960, **UNTIED), 8_190_735_360
LLAMA_70B = config(80, 64, 8, 8192, 28672, 128256, 131072, **UNTIED), 70_553_706_496


def chat(name, known, **own):
    """Its name on the Hub says nothing of its size."""
    model = f"acme/{name}"
    sized = size_files(model, known[0], parameters=known[1])
    settings = {"model": model, "revision": COMMIT, **sized.keys, **own}
    return {
        f"{name}/config.pbtxt": 'backend: "vllm"\ninstance_group { count: 1 kind: KIND_MODEL }',
        f"{name}/1/model.json": json.dumps(settings, indent=1),
        **{f"{name}/{path}": content for path, content in sized.files.items()},
    }


EMBEDDER = (
    'backend: "tritonup"\nmax_batch_size: 256\n'
    + tensor("input", "text", data_type="TYPE_STRING")
    + tensor("output", "embedding", "[ 384 ]")
)


def embedder(name="e", config=EMBEDDER, **own):
    settings = {"task": "embedding", "model": "acme/embed", "revision": COMMIT}
    settings |= {"parameters": 22_713_216, **own}
    return {
        f"{name}/config.pbtxt": config,
        f"{name}/1/model.json": json.dumps(settings, indent=1),
        f"{name}/requirements.txt": "torch\ntransformers>=4.56\n",
    }
