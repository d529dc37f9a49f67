"""Seeded inputs for the serving benchmarks."""

import random
from typing import Any

_SUBJECTS = ["The film", "This phone", "Our room", "The service", "Her new album", "The soup"]
_VERDICTS = ["was wonderful", "is a mess", "felt cheap", "works well", "was dull", "is a delight"]
_TAILS = ["", "", " from start to finish", " for the price", ", to my surprise", " once again"]
_TOPICS = ["the sea", "a railway", "an old clock", "a small town", "winter", "a library"]


def reviews(count: int, sentences: tuple[int, int]) -> list[dict[str, Any]]:
    """Requests for `sentiment`, each a text whose number of sentences is in that range."""
    rng = random.Random(0)
    texts = (
        " ".join(
            f"{rng.choice(_SUBJECTS)} {rng.choice(_VERDICTS)}{rng.choice(_TAILS)}."
            for _ in range(rng.randint(*sentences))
        )
        for _ in range(count)
    )
    return [
        {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1, 1], "data": [text]}]}
        for text in texts
    ]


def stories(count: int, tokens: tuple[int, int]) -> list[dict[str, Any]]:
    """Requests for a `vllm` model, each sampled for a number of tokens in that range."""
    rng = random.Random(0)
    return [
        {
            "text_input": f"Here is a short story about {rng.choice(_TOPICS)}.",
            "return_num_output_tokens": True,
            "parameters": {"max_tokens": rng.randint(*tokens), "ignore_eos": True, "seed": seed},
        }
        for seed in range(count)
    ]
