"""Version 1 of `predictor_a`, with its weights in a file beside it."""

import json
from pathlib import Path

import numpy as np
from classifier import probabilities
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton

WEIGHTS = json.loads(Path(__file__).with_name("words.json").read_text())


@batch
def classify(text):
    # Triton joins the rows of several clients, and each row needs its own answer.
    return {"probs": probabilities(WEIGHTS, text)}


if __name__ == "__main__":
    with Triton() as triton:
        triton.bind(
            model_name="predictor_a",
            model_version=1,
            infer_func=classify,
            inputs=[Tensor(name="text", dtype=bytes, shape=(1,))],
            outputs=[Tensor(name="probs", dtype=np.float32, shape=(2,))],
            config=ModelConfig(max_batch_size=4),
        )
        triton.serve()
