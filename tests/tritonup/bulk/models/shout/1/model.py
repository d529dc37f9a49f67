"""Upper-cases texts. `poison` fails its whole dynamic batch, `crash` kills the Triton that
started this process, `die` this process alone, and `wait PATH` stalls for a file."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def execute(self, requests):
        groups = [pb.get_input_tensor_by_name(one, "text").as_numpy().ravel() for one in requests]
        size = sum(map(len, groups))
        return [self.answer([text.decode() for text in group], size) for group in groups]

    def answer(self, texts, size):
        if "poison" in texts:
            raise ValueError("poisoned")
        if "crash" in texts:
            os.kill(os.getppid(), signal.SIGKILL)
            os._exit(1)
        if "die" in texts:
            os._exit(1)
        if "invalid" in texts:
            return pb.InferenceResponse(error=pb.TritonError("no good", pb.TritonError.INVALID_ARG))
        deadline = time.monotonic() + 300
        for path in (text[5:] for text in texts if text.startswith("wait ")):
            while not Path(path).exists() and time.monotonic() < deadline:
                time.sleep(0.02)
        loud = np.array([[text.upper()[:100].encode()] for text in texts], dtype=object)
        batch = np.full((len(texts), 1), size, dtype=np.int32)
        return pb.InferenceResponse([pb.Tensor("loud", loud), pb.Tensor("batch", batch)])
