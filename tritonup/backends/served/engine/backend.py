"""The `tritonup` backend's face to Triton."""

import importlib
import json
import os
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from ..config import Config, limit_spinning, own_threads
from ..failures import Failures
from ..gpu_faults import end_if_lost
from ..imports import lasting
from ..tensor_backend import warn_of_cpu
from .settings import TASKS, Settings, parse
from .source import locate
from .tensors import TensorServer

# By name, because each needs packages that only its own models install.
_CODE = {
    "embedding": ("text", "Embedding"),
    "reranking": ("text", "Reranking"),
    "text-classification": ("text", "TextClassification"),
    "image-classification": ("images", "ImageClassification"),
    "speech-to-text": ("speech", "speech_task"),
    "torch-export": ("exported", "load"),
    "scikit-learn": ("scikit", "load"),
}


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config, folder = json.loads(args["model_config"]), Path(pb_utils.get_model_dir())
        settings = parse(json.loads((folder / "model.json").read_bytes()))
        _check_tensors(config, settings.task)
        limit_spinning()
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        # Imported late: Triton also imports this file just to look at the config.
        load, device = _import(settings.task), _device(args, settings)
        if device == "cpu":  # The other cores are busy with the model's other instances.
            os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        path = locate(settings, folder)
        self._server: Any
        if TASKS[settings.task].inputs:
            from .checkpoint import Checkpoint
            from .rows import RowServer

            task = load(Checkpoint(path, settings, device))
            self._server = RowServer(task, settings.task, config, folder, on_gpu=device != "cpu")
        else:
            self._server = TensorServer(load(path, config, device), config)
        if settings.task != "scikit-learn":
            _settle_torch(config, device)
        self._name, self._device = args["model_name"], device
        self._failures = Failures(args)

    def execute(self, requests: list[Any]) -> list[Any]:
        responses = self._server(requests)
        if self._device != "cpu" and any(response.has_error() for response in responses):
            end_if_lost(self._name, self._device)
        return self._failures.among(responses)

    def finalize(self) -> None:
        self._server.close()
        self._failures.close()


def _import(task: str) -> Any:
    module, name = _CODE[task]
    try:
        with lasting():
            return getattr(importlib.import_module(f".{module}", __package__), name)
    except ModuleNotFoundError as error:
        lines = ", ".join(TASKS[task].requirements)
        raise ValueError(f"The model's requirements.txt must list {lines}.") from error


def _device(args: dict[str, str], settings: Settings) -> str:
    if args["model_instance_kind"] == "CPU" or settings.task == "scikit-learn":
        return "cpu"
    import torch

    on_gpu = args["model_instance_kind"] == "GPU"
    if torch.cuda.is_available():
        return f"cuda:{args['model_instance_device_id'] if on_gpu else 0}"
    if on_gpu:
        warn_of_cpu(args["model_name"], "Install a CUDA build of torch.")
    return "cpu"


def _settle_torch(config: Config, device: str) -> None:
    import torch

    torch.set_num_threads(own_threads(config, torch.get_num_threads()))
    if device != "cpu":
        torch.cuda.empty_cache()  # Of the weights' first copies, which other models can use.


def _check_tensors(config: Config, name: str) -> None:
    task = TASKS[name]
    inputs, outputs = ({t["name"]: t["data_type"] for t in config[s]} for s in ("input", "output"))
    single = all(list(map(int, tensor["dims"])) == [1] for tensor in config["input"])
    agree = inputs == task.inputs and outputs.items() <= task.outputs.items() and single
    if task.inputs and not (agree and config["max_batch_size"] > 0):
        raise ValueError(
            f"For {name}, config.pbtxt needs a max_batch_size above 0, the inputs {task.inputs} "
            f"with dims [ 1 ], and outputs from {task.outputs}. `tritonup add` writes one."
        )
