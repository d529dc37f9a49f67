"""Splits a text into its words."""

import secrets
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        # Triton counts a returned error as a success. Instances that shared labels would crash it.
        labels = {"model": args["model_name"], "version": args["model_version"]}
        self.family = pb_utils.MetricFamily(
            name="tritonup_returned_errors_total",
            description="Requests answered with an error, which Triton counts as successes.",
            kind=pb_utils.MetricFamily.COUNTER,
        )
        self.errors = self.family.Metric(labels=labels | {"engine": secrets.token_hex(4)})

    def finalize(self) -> None:
        del self.errors, self.family  # In this order.

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.answer(request) for request in requests]

    def answer(self, request: Any) -> Any:
        (text,) = pb_utils.get_input_tensor_by_name(request, "text").as_numpy()
        try:
            words = [word.encode() for word in text.decode().split()]
        except UnicodeDecodeError as error:
            self.errors.increment(1)
            # Raising would fail every request of a batch.
            message = f"text is not UTF-8 ({error}). Encode it as UTF-8 and send it again."
            return pb_utils.InferenceResponse(
                error=pb_utils.TritonError(message, pb_utils.TritonError.INVALID_ARG)
            )
        return pb_utils.InferenceResponse([pb_utils.Tensor("words", np.array(words, dtype=object))])
