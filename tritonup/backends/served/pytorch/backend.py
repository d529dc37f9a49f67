"""The `pytorch` backend's face to Triton."""

import json
from typing import Any

import triton_python_backend_utils as pb_utils
from numpy.typing import NDArray

from ..batching import Batcher
from ..config import limit_spinning, model_file, own_threads
from ..failures import Failures
from ..gpu_faults import end_if_lost
from ..imports import lasting
from ..tensor_backend import respond, warn_of_cpu


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        limit_spinning()
        # Imported late: Triton also imports this file just to look at the config.
        with lasting():
            import torch

            from .script import Script

        self._torch = torch
        config = json.loads(args["model_config"])
        torch.set_num_threads(own_threads(config, torch.get_num_threads()))
        kind = args["model_instance_kind"]
        device: str | None = "cpu"
        if kind != "CPU" and torch.cuda.is_available():
            device = f"cuda:{args['model_instance_device_id']}" if kind == "GPU" else None
        elif kind == "GPU":
            warn_of_cpu(config["name"], "Install a CUDA build of torch.")
        script = Script(config, model_file(config, pb_utils.get_model_dir(), "model.pt"), device)
        if script.stricter_natively:
            pb_utils.Logger.log_warn(
                f"{config['name']} runs here, but NVIDIA's PyTorch backend would refuse it. That "
                "one needs an input for every argument, no Optional arguments, and several "
                "results as a tuple."
            )
        self._batcher, self._name, self._gpus = Batcher(config, script), config["name"], script.gpus
        self._bfloat16_in, self._bfloat16_out = (
            {tensor["name"] for tensor in config[side] if tensor["data_type"] == "TYPE_BF16"}
            for side in ("input", "output")
        )
        self._failures = Failures(args)

    def execute(self, requests: list[Any]) -> list[Any]:
        responses = respond(self._batcher, requests, self._read, self._write)
        if self._gpus and any(response.has_error() for response in responses):
            for gpu in self._gpus:
                end_if_lost(self._name, gpu)
        return self._failures.among(responses)

    def finalize(self) -> None:
        self._failures.close()

    def _read(self, tensor: Any) -> Any:
        if tensor.name() in self._bfloat16_in:
            return self._torch.from_dlpack(tensor.to_dlpack()).float().numpy()
        return tensor.as_numpy()

    def _write(self, name: str, array: NDArray[Any]) -> Any:
        if name in self._bfloat16_out:
            return pb_utils.Tensor.from_dlpack(name, self._torch.from_numpy(array).bfloat16())
        return pb_utils.Tensor(name, array)
