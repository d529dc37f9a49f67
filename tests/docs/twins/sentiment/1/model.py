import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        return [self._answer(pb.get_input_tensor_by_name(one, "text")) for one in requests]

    def _answer(self, texts):
        glad = [b"joy" in text or b"good" in text for text in texts.as_numpy().ravel()]
        probs = np.float32([[not one, one] for one in glad])
        return pb.InferenceResponse([pb.Tensor("probs", probs)])
