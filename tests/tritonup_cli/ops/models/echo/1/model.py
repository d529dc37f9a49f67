"""Answers with its input after 20 ms. It logs what follows `say `, and fails on `fail`."""

import os
import time

import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, args):
        print("echo has the token", os.environ.get("HF_TOKEN"), flush=True)

    def execute(self, requests):
        time.sleep(0.02)
        return [self._answer(pb.get_input_tensor_by_name(one, "text")) for one in requests]

    def _answer(self, tensor):
        texts = tensor.as_numpy()
        if texts[0][0] == b"fail":
            raise ValueError("told to fail")  # Triton counts a returned error as a success.
        if texts[0][0].startswith(b"say "):
            os.write(1, texts[0][0][4:] + b"\n")
        return pb.InferenceResponse([pb.Tensor("same", texts)])
