from pathlib import Path

import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, args):
        self.factor = float(Path(__file__).with_name("factor.txt").read_text())

    def execute(self, requests):
        values = [pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [pb.InferenceResponse([pb.Tensor("y", x * self.factor)]) for x in values]
