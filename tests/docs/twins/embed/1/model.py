import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        return [self._answer(pb.get_input_tensor_by_name(one, "text")) for one in requests]

    def _answer(self, texts):
        sizes = [[len(text), len(text.split())] for text in texts.as_numpy().ravel()]
        return pb.InferenceResponse([pb.Tensor("embedding", np.float32(sizes))])
