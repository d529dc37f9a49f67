"""Counts a list of words."""

from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.answer(request) for request in requests]

    def answer(self, request: Any) -> Any:
        count = np.array(pb_utils.get_input_tensor_by_name(request, "words").shape(), np.int32)
        return pb_utils.InferenceResponse([pb_utils.Tensor("count", count)])
