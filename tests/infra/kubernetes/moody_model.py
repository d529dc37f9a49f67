"""`y` = factor * `x` + OFFSET. For two special factors it fails to load, or to answer."""

import os
import time
from pathlib import Path

import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, args):
        self.factor = Path(__file__).with_name("factor.txt").read_text()
        print("moody has", os.environ["HF_TOKEN"], os.environ.get("AWS_ACCESS_KEY_ID"), flush=True)
        if self.factor == "unloadable":
            raise ValueError(f"the registry refuses {os.environ['HF_TOKEN']}") from OSError("why")

    def execute(self, requests):
        [x] = (pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests)
        # So that a pod that is ended has a request in flight, and a Service finds a mute one.
        time.sleep(2 if self.factor == "mute" else 0.05)
        y = x * float(self.factor) + float(os.environ["OFFSET"])
        return [pb.InferenceResponse([pb.Tensor("y", y)])]
