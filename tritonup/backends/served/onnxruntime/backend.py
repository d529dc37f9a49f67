"""The `onnxruntime` backend's face to Triton."""

import json
import re
from typing import Any

import numpy as np
import onnxruntime as ort
import triton_python_backend_utils as pb_utils
from numpy.typing import NDArray

from ..batching import Batcher, Tensors
from ..config import Config, count, model_file
from ..failures import Failures
from ..gpu_faults import end_process
from ..tensor_backend import respond, warn_of_cpu
from .signature import Port, check, complete

_CUDA = "CUDAExecutionProvider"
# The codes after which CUDA's manual says that the process must be started again.
_LOST_GPU = re.compile(r"CUDA failure (700|702|710|71[4-9]):")
# The config's optimization.graph.level; anything else means all optimizations.
_LEVELS = {-1: "ORT_ENABLE_BASIC", 1: "ORT_ENABLE_EXTENDED", 2: "ORT_DISABLE_ALL"}


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(model_config: Any) -> Any:
        config = model_config.as_dict()
        if not (config["input"] and config["output"]):
            complete(config, *_ports(_open(config, gpu=None)))
        elif config["max_batch_size"] > 1 and "sequence_batching" not in config:
            model_config.set_dynamic_batching()
        return model_config

    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        on_gpu = args["model_instance_kind"] == "GPU"
        self._session = _open(config, gpu=int(args["model_instance_device_id"]) if on_gpu else None)
        self._name, self._uses_gpu = config["name"], _CUDA in self._session.get_providers()
        # Else one failure on the GPU would move the model to the CPU for good, and unasked.
        self._session.disable_fallback()
        if on_gpu and not self._uses_gpu:
            warn_of_cpu(config["name"], "Install the onnxruntime-gpu that suits the image's CUDA.")
        inputs, outputs = _ports(self._session)
        check(config, inputs, outputs)
        # Triton has no unbatched scalars: they travel with the shape [1].
        single = {t["name"] for t in config["input"] if [int(d) for d in t["dims"]] == [1]}
        self._scalars = {
            port.name
            for port in inputs
            if not port.dims and port.name in single and config["max_batch_size"] == 0
        }
        self._batcher = Batcher(config, self._run)
        self._failures = Failures(args)

    def execute(self, requests: list[Any]) -> list[Any]:
        return self._failures.among(respond(self._batcher, requests))

    def finalize(self) -> None:
        self._failures.close()

    def _run(self, inputs: Tensors, wanted: list[str]) -> Tensors:
        feed = {
            name: _recode(array.reshape(()) if name in self._scalars else array, bytes.decode)
            for name, array in inputs.items()
        }
        try:
            results = self._session.run(wanted, feed)
        except Exception as error:
            if self._uses_gpu and _LOST_GPU.search(str(error)):
                self._uses_gpu = False
                end_process(self._name, error)
            raise
        return {
            name: _recode(np.atleast_1d(array), str.encode)
            for name, array in zip(wanted, results, strict=True)
        }


def _open(config: Config, *, gpu: int | None) -> Any:
    path = model_file(config, pb_utils.get_model_dir(), "model.onnx")
    if path.is_dir():  # The layout for a model with external weights.
        path /= "model.onnx"
    options = ort.SessionOptions()
    options.intra_op_num_threads = count(config, "intra_op_thread_count")
    options.inter_op_num_threads = count(config, "inter_op_thread_count")
    if count(config, "execution_mode"):
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    level = config.get("optimization", {}).get("graph", {}).get("level", 0)
    options.graph_optimization_level = getattr(
        ort.GraphOptimizationLevel, _LEVELS.get(level, "ORT_ENABLE_ALL")
    )
    providers: list[Any] = ["CPUExecutionProvider"]
    if gpu is not None and _CUDA in ort.get_available_providers():
        if hasattr(ort, "preload_dlls"):  # Finds the CUDA libraries that pip installed for torch.
            ort.preload_dlls()
        providers.insert(0, (_CUDA, {"device_id": gpu}))
    return ort.InferenceSession(str(path), options, providers=providers)


def _ports(session: Any) -> tuple[list[Port], list[Port]]:
    inputs = [Port(p.name, p.type, p.shape, "optional(" in p.type) for p in session.get_inputs()]
    inputs += [Port(p.name, p.type, p.shape, True) for p in session.get_overridable_initializers()]
    return inputs, [Port(p.name, p.type, p.shape) for p in session.get_outputs()]


def _recode(array: NDArray[Any], convert: Any) -> NDArray[Any]:
    """Triton's strings are bytes, and ONNX Runtime's are text."""
    if array.dtype != object:
        return array
    return np.array([convert(item) for item in array.flat], dtype=object).reshape(array.shape)
