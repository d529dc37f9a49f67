"""A decoupled model that is no language model, and whose output has an awkward name."""

import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            start = pb.get_input_tensor_by_name(request, "start").as_numpy().sum()
            for number in range(start, 0, -1):
                sender.send(pb.InferenceResponse([pb.Tensor("error", np.int32([[number]]))]))
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
