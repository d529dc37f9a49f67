"""Answers in two parts. For a gate above 1, the second waits for that file in the cache.

It writes another there if the client leaves meanwhile.
"""

import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            gate = int(pb.get_input_tensor_by_name(request, "gate").as_numpy()[0])
            sender = request.get_response_sender()
            sender.send(_part(1))
            while gate > 1 and not Path(f"/root/.cache/gate{gate}").exists():
                if sender.is_cancelled():
                    Path(f"/root/.cache/left{gate}").touch()
                    break
                time.sleep(0.05)
            sender.send(_part(2), flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


def _part(number):
    return pb.InferenceResponse([pb.Tensor("part", np.array([number], dtype=np.int32))])
