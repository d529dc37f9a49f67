"""Answers 1 at once, and 2 after `seconds`."""

import threading

import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            sender.send(_count(1))
            seconds = pb.get_input_tensor_by_name(request, "seconds").as_numpy().item()
            last = (_count(2), pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
            timer = threading.Timer(seconds, sender.send, last)
            timer.daemon = True
            timer.start()


def _count(number):
    return pb.InferenceResponse([pb.Tensor("count", np.int32([number]))])
