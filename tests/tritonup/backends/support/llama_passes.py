"""Prints how far the engine's logits are from transformers', for each kind of model and product.

Sequences come alone and in crowds, and many begin alike, so every way through the pass is taken.
"""

import copy
import json
import os
import random
import sys
from pathlib import Path
from unittest import mock

os.environ["OMP_NUM_THREADS"] = "1"

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[4]))
from tests.tritonup.backends.engine.pretend_gpu import Gpu
from tritonup.backends.served.vllm import loader, products
from tritonup.backends.served.vllm.generation import Generation, Language
from tritonup.backends.served.vllm.network import PackedNetwork
from tritonup.backends.served.vllm.params import Sampling
from tritonup.backends.served.vllm.scheduler import Limits, Scheduler

WORDS = 96
SIZE = {"vocab_size": WORDS, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
SECOND_SLIDES = {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 1}
CONFIGS = {
    "llama": transformers.LlamaConfig(**SIZE, attention_bias=True, mlp_bias=True),
    "tied": transformers.LlamaConfig(**SIZE, tie_word_embeddings=True),
    "adapted": transformers.LlamaConfig(**SIZE),
    "mistral": transformers.MistralConfig(**SIZE, sliding_window=20),
    "qwen2": transformers.Qwen2Config(**SIZE, **SECOND_SLIDES),
    "qwen3": transformers.Qwen3Config(**SIZE),
    "gemma3": transformers.Gemma3TextConfig(**SIZE, sliding_window=20),
}
# The weights' type, and what the processor lacks. A GPU lacks oneDNN.
PRODUCTS = {
    "float32": (torch.float32, "has_bfloat16"),
    "widened": (torch.bfloat16, "has_bfloat16"),
    "plain": (torch.float32, "has_onednn"),
    "plain float16": (torch.float16, "has_onednn"),
    "plain bfloat16": (torch.bfloat16, "has_onednn"),
}
if products.has_bfloat16():
    PRODUCTS["packed bfloat16"] = (torch.bfloat16, "can_widen")
LANGUAGE = Language(list, lambda tokens, **_: "", frozenset(), WORDS, 1, 512)
rng = random.Random(0)
OPENING = rng.choices(range(WORDS), k=122)
WAVES = [
    [OPENING],  # It outgrows its first place in the cache.
    [OPENING[:33]],  # One token is left to read.
    [[*OPENING[:70], 1, 2], [5], OPENING[:64]],
    [[9, *OPENING[:40], *rng.choices(range(WORDS), k=n)] for n in range(9)],
]


class Recorded(Generation):
    def __init__(self, prompt):
        super().__init__(LANGUAGE, prompt, Sampling(max_tokens=9, seed=len(prompt)))
        self.logits = []

    def advance(self, logits):
        self.logits.append(torch.tensor(logits))
        super().advance(logits)


def random_model(config):
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():  # Norms and biases too, which start out even.
        weight.copy_(weight.normal_(float("norm" in name), 0.15).bfloat16())
    return model


def compare(original, dtype, device="cpu"):
    model = copy.deepcopy(original)
    for weight in model.parameters():
        weight.data = weight.to(dtype)
    network = PackedNetwork(model.to(device))
    scheduler, finished = Scheduler(network, Limits(16, 50, 10_000, 400)), []
    with mock.patch.object(network, "forward", wraps=network.forward) as forward:
        for prompts in WAVES:
            finished += (wave := [Recorded(prompt) for prompt in prompts])
            for generation in wave:
                scheduler.add(generation)
            while not all(generation.done for generation in wave):
                scheduler.step()
    apart = 0
    for generation in finished:
        assert not generation.error, generation.error
        expected = original(torch.tensor([generation.tokens[:-1]])).logits[0, -9:]
        apart = max(apart, (torch.stack(generation.logits) - expected).abs().max() / expected.std())
    read = sum(len(chunk.tokens) for call in forward.call_args_list for chunk in call.args[0])
    return {"apart": float(apart), "read": read / sum(len(each.tokens) - 1 for each in finished)}


torch.manual_seed(0)
found = {}
for name, config in CONFIGS.items():
    original = random_model(config)
    if name == "adapted":
        mlp = original.model.layers[0].mlp
        mlp.up_proj = torch.nn.Sequential(mlp.up_proj, torch.nn.Tanh())
    for kind, (dtype, lacking) in PRODUCTS.items():
        if kind == "widened" and name in ("gemma3", "adapted"):  # The loader widens these.
            continue
        with mock.patch.object(products, lacking, return_value=False):
            found[f"{name}, {kind}"] = compare(original, dtype)

LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "factor": 8.0}
LONG_ROPE |= {"short_factor": [1.0] * 8, "long_factor": [8.0] * 8}
LONG_ROPE |= {"original_max_position_embeddings": 64}
config = transformers.LlamaConfig(**SIZE, max_position_embeddings=512, rope_parameters=LONG_ROPE)
assert [loader._rotation_changes(config, longest) for longest in (64, 65)] == [False, True]

originals = {name: random_model(CONFIGS[name]) for name in ("llama", "gemma3")}
Gpu().switch_on()
for name, original in originals.items():
    found[f"{name}, on a pretended GPU in float16"] = compare(original, torch.float16, "cuda:0")
json.dump(found, sys.stdout)
