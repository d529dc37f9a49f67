"""Compare the candidate engines for the portable vllm backend, in process, on SmolLM2-135M.

Run `python -m benchmarks.engines` where torch, transformers, psutil and ctranslate2 are installed.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tritonup.backends.served.config import limit_spinning

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Here is a short story about the sea."
TOKENS = 32
ROUNDS = 3
BATCHES = (1, 8, 32)

Generate = Callable[[int], int]
"""Continues that many prompts greedily, and counts the tokens made."""


@contextmanager
def portable(dtype: str) -> Iterator[Generate]:
    from tritonup.backends.served.vllm.generation import Generation
    from tritonup.backends.served.vllm.loader import load
    from tritonup.backends.served.vllm.params import Sampling
    from tritonup.backends.served.vllm.scheduler import Scheduler
    from tritonup.backends.served.vllm.settings import Settings

    network, language, limits = load(Settings(MODEL, dtype=dtype), gpu=None)
    scheduler = Scheduler(network, limits)
    sampling = Sampling(temperature=0, max_tokens=TOKENS, ignore_eos=True)

    def generate(batch: int) -> int:
        running = [Generation(language, language.encode(PROMPT), sampling) for _ in range(batch)]
        for generation in running:
            scheduler.add(generation)
        while not all(generation.done for generation in running):
            scheduler.step()
        return sum(generation.report().tokens for generation in running)

    yield generate


def pretrained(dtype: str) -> tuple[Any, list[int], Any]:
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    model.generation_config.eos_token_id = None
    config = transformers.GenerationConfig(max_new_tokens=TOKENS, do_sample=False, pad_token_id=0)
    return model, transformers.AutoTokenizer.from_pretrained(MODEL).encode(PROMPT), config


@contextmanager
def transformers_generate(dtype: str) -> Iterator[Generate]:
    import torch

    model, prompt, config = pretrained(dtype)

    def generate(batch: int) -> int:
        output = model.generate(torch.tensor([prompt] * batch), generation_config=config)
        return int(output[:, len(prompt) :].numel())

    yield generate


@contextmanager
def transformers_continuous(dtype: str) -> Iterator[Generate]:
    from transformers import ContinuousBatchingConfig

    model, prompt, config = pretrained(dtype)
    config.eos_token_id = -1
    cache = ContinuousBatchingConfig(num_blocks=128, max_batch_tokens=512)
    with model.continuous_batching_context_manager(
        generation_config=config, continuous_batching_config=cache
    ) as manager:

        def generate(batch: int) -> int:
            for _ in range(batch):
                manager.add_request(prompt, max_new_tokens=TOKENS)
            return sum(len(manager.get_result(timeout=300).generated_tokens) for _ in range(batch))

        yield generate


@contextmanager
def ctranslate(dtype: str) -> Iterator[Generate]:
    import ctranslate2
    import transformers

    prompt = transformers.AutoTokenizer.from_pretrained(MODEL).tokenize(PROMPT)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(MODEL).convert(folder, force=True)
        engine = ctranslate2.Generator(folder, compute_type=dtype, intra_threads=os.cpu_count())

    def generate(batch: int) -> int:
        results = engine.generate_batch(
            [prompt] * batch, min_length=TOKENS, max_length=TOKENS, include_prompt_in_result=False
        )
        return sum(len(result.sequences_ids[0]) for result in results)

    yield generate


def rate(generate: Generate, batch: int) -> float:
    start = time.perf_counter()
    return generate(batch) / (time.perf_counter() - start)


def main() -> None:
    limit_spinning()
    candidates = (
        (portable, "bfloat16"),
        (portable, "float32"),
        (transformers_generate, "bfloat16"),
        (transformers_continuous, "bfloat16"),
        (ctranslate, "float32"),
        (ctranslate, "int8"),
    )
    with ExitStack() as stack:
        engines = {
            f"{e.__name__} {dtype}": stack.enter_context(e(dtype)) for e, dtype in candidates
        }
        best = {name: [0.0] * len(BATCHES) for name in engines}
        # In turns, so that a busy spell on the machine does not fall on one engine.
        for _ in range(ROUNDS):
            for name, generate in engines.items():
                rates = [rate(generate, batch) for batch in BATCHES]
                best[name] = list(map(max, best[name], rates))
    print(f"Tokens a second at batch {BATCHES}, the best of {ROUNDS} rounds")
    for name, rates in best.items():
        print(f"{name:34}", *(f"{each:6.0f}" for each in rates))


if __name__ == "__main__":
    main()
