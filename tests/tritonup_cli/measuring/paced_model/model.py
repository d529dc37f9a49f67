"""Sleeps once for each execution, so that batches and instances pay on any machine."""

import time

import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        time.sleep(0.03)
        return [self.answer(pb.get_input_tensor_by_name(r, "x").as_numpy()) for r in requests]

    def answer(self, x):
        if (x < 0).any():
            return pb.InferenceResponse(error=pb.TritonError("x is negative"))
        return pb.InferenceResponse([pb.Tensor("y", x)])
