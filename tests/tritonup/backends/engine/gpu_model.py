"""A Python model that is one of our backends on the pretended GPU. `pretend.json` says which."""

import importlib
import json
import sys
from pathlib import Path

ASKED = json.loads(Path(__file__).with_name("pretend.json").read_text())
GPUS = []
sys.path.insert(0, ASKED["checkout"])
Backend = importlib.import_module(f"tritonup.backends.served.{ASKED['backend']}.backend")


def pretend_for_onnx_runtime():
    """Its session claims CUDA, and fails as that does when it is sent the error's number."""
    from onnxruntime.capi.onnxruntime_pybind11_state import EPFail, Fail

    failures = {
        5000: EPFail("CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED"),
        2: Fail("Failed to allocate memory for requested buffer of size 4096"),
        700: Fail("CUDA failure 700: an illegal memory access was encountered ; GPU=0"),
    }

    class Failing:
        def __init__(self, real):
            self._real = real

        def __getattr__(self, name):
            return getattr(self._real, name)

        def run(self, wanted, feed, options):
            if failure := failures.get(int(feed["x"][0])):
                raise failure
            return self._real.run(wanted, feed, options)

    class Session(Backend.ort.InferenceSession):
        def __init__(self, *given, **named):
            super().__init__(*given, **named)
            self._sess = Failing(self._sess)
            self._providers.insert(0, "CUDAExecutionProvider")

    Backend.ort.InferenceSession = Session


def pretend_for_torch():
    from tests.tritonup.backends.engine.pretend_gpu import Gpu

    GPUS.append(Gpu().switch_on())


def pretend_in_the_generating_thread():
    from tritonup.backends.served.vllm import loader

    def load(*given, real=loader.load):
        pretend_for_torch()
        return real(*given)

    loader.load = load


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        own = Backend.TritonPythonModel
        return own.auto_complete_config(config) if ASKED["backend"] == "vllm" else config

    def initialize(self, args):
        others = {"onnxruntime": pretend_for_onnx_runtime, "vllm": pretend_in_the_generating_thread}
        others.get(ASKED["backend"], pretend_for_torch)()
        config = json.loads(args["model_config"]) | {"default_model_filename": ""}
        placed = {"model_instance_kind": "GPU", "model_instance_device_id": "0"}
        self._model = Backend.TritonPythonModel()
        self._model.initialize(args | placed | {"model_config": json.dumps(config)})
        for gpu in GPUS:
            gpu.size = gpu.used + ASKED["spare"]

    def execute(self, requests):
        return self._model.execute(requests)

    def finalize(self):
        self._model.finalize()
