"""Answers Triton's requests with a task that takes its tensors from the model's file."""

from typing import Any

import triton_python_backend_utils as pb_utils

from ..batching import Batcher, Model, Request
from ..config import Config


class TensorServer:
    def __init__(self, model: Model, config: Config) -> None:
        self._batcher = Batcher(config, model)

    def __call__(self, requests: list[Any]) -> list[Any]:
        batch = [
            Request(
                {tensor.name(): tensor.as_numpy() for tensor in request.inputs()},
                list(request.requested_output_names()),
            )
            for request in requests
        ]
        return list(map(_response, self._batcher.run(batch)))

    def close(self) -> None:
        """It holds nothing that outlives its process."""


def _response(result: Any) -> Any:
    if not isinstance(result, Exception):
        return pb_utils.InferenceResponse([pb_utils.Tensor(*each) for each in result.items()])
    # These tasks raise `ValueError` for an input that the model does not take.
    code = "INVALID_ARG" if isinstance(result, ValueError) else "INTERNAL"
    message = str(result).strip() or repr(result)
    if isinstance(result, UnicodeDecodeError):
        message = f"A string input is not UTF-8 ({result}). Encode it as UTF-8 and send it again."
    return pb_utils.InferenceResponse(
        error=pb_utils.TritonError(message, getattr(pb_utils.TritonError, code))
    )
