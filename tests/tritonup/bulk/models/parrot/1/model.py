"""Has a language model's tensors, and streams its prompt back. It stalls at a word `/PATH`."""

import re
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            prompt = pb.get_input_tensor_by_name(request, "text_input").as_numpy()[0].decode()
            deadline = time.monotonic() + 300
            for word in re.findall(r"\S+\s*", prompt):
                while word[0] == "/" and not Path(word.strip()).exists():
                    assert time.monotonic() < deadline
                    time.sleep(0.02)
                piece = pb.Tensor("text_output", np.array([word.encode()], dtype=object))
                sender.send(pb.InferenceResponse([piece]))
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
