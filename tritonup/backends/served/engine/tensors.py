"""Answers Triton's requests with a task that takes its tensors from the model's file."""

from typing import Any

from ..batching import Batcher, Model
from ..config import Config
from ..tensor_backend import respond


class TensorServer:
    def __init__(self, model: Model, config: Config) -> None:
        self._batcher = Batcher(config, model)

    def __call__(self, requests: list[Any]) -> list[Any]:
        # These tasks raise `ValueError` for an input that the model does not take.
        return respond(self._batcher, requests, refusal=ValueError)

    def close(self) -> None:
        """It holds nothing that outlives its process."""
