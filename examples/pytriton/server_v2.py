"""Version 2 of `predictor_a`, which gets its weights from a registry that wants a key."""

import base64
import json
import os
import urllib.request
from pathlib import Path

import numpy as np
from classifier import probabilities
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton


def load_weights() -> dict[str, float]:
    """From WEIGHTS_URL. Put your registry's own client here, and in requirements.txt."""
    if "WEIGHTS_URL" not in os.environ:
        print("WEIGHTS_URL is not set, so the weights come from words.json.")
        return json.loads(Path(__file__).with_name("words.json").read_text())
    login = base64.b64encode(f"api:{os.environ.get('WANDB_API_KEY', '')}".encode()).decode()
    request = urllib.request.Request(os.environ["WEIGHTS_URL"])
    # A registry redirects to its storage, which must not see the key.
    request.add_unredirected_header("Authorization", f"Basic {login}")
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def main() -> None:
    weights = load_weights()

    @batch
    def classify(text):
        return {"probs": probabilities(weights, text)}

    with Triton() as triton:
        triton.bind(
            model_name="predictor_a",
            model_version=2,
            infer_func=classify,
            inputs=[Tensor(name="text", dtype=bytes, shape=(1,))],
            outputs=[Tensor(name="probs", dtype=np.float32, shape=(2,))],
            config=ModelConfig(max_batch_size=4),
        )
        triton.serve()


if __name__ == "__main__":
    main()
