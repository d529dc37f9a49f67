"""`y` = `factor` * `x`, or -1 if its weights are not the ones that were sent.

It calls the rig as it loads and at its first request, and waits for the answer. So a fault can be
injected at exactly those moments.
"""

import hashlib
import json
import urllib.request
from contextlib import suppress
from pathlib import Path

import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, args):
        folder = Path(__file__).parent
        self.about = json.loads((folder / "about.json").read_text())
        weights = (folder / "weights.bin").read_bytes()
        self.whole = hashlib.sha256(weights).hexdigest() == self.about["sha256"]
        self.asked = False
        self._announce("load")

    def execute(self, requests):
        if not self.asked:
            self.asked = True
            self._announce("prove")
        factor = self.about["factor"] if self.whole else -1
        values = [pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [pb.InferenceResponse([pb.Tensor("y", x * factor)]) for x in values]

    def _announce(self, moment):
        with suppress(OSError):
            url = f"http://{self.about['site']}/{moment}/{self.about['factor']}"
            urllib.request.urlopen(url, timeout=20).close()
