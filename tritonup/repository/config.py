"""Read `config.pbtxt` with Triton's own schema."""

import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tritonup.model_config import model_config_pb2
from tritonup.repository import pbtxt
from tritonup.repository.findings import FaultyFile
from tritonup.repository.text import read_text

ModelConfig = Any  # `model_config_pb2.ModelConfig`, which comes without type information.

CONFIG = "config.pbtxt"
PLATFORM_BACKENDS = {
    "ensemble": "ensemble",
    "onnxruntime_onnx": "onnxruntime",
    "pytorch_libtorch": "pytorch",
    "tensorflow_graphdef": "tensorflow",
    "tensorflow_savedmodel": "tensorflow",
    "tensorrt_plan": "tensorrt",
    "torch_aoti": "pytorch",
}
# In the order in which Triton tries them when a config names no backend.
FILE_BACKENDS = {
    "model.savedmodel": "tensorflow",
    "model.graphdef": "tensorflow",
    "model.plan": "tensorrt",
    "model.onnx": "onnxruntime",
    "model.xml": "openvino",
    "model.pt": "pytorch",
    "model.py": "python",
}


def read_config(path: Path, *, exists: bool = True) -> pbtxt.Document:
    """The config at `path`, with its mistakes. A model may do without one."""
    message = model_config_pb2.ModelConfig()
    try:
        return pbtxt.parse(read_text(path) if exists else "", message, path)
    except FaultyFile as fault:
        return pbtxt.Document(path, message, [fault.finding], damaged={()})


def infer_backend(config: ModelConfig, name: str, first_version: Collection[str]) -> str:
    """The backend that Triton picks, given the names in the first version folder; else nothing."""
    if config.backend:
        return str(config.backend)
    if config.platform == "ensemble":
        return "ensemble"
    named = config.default_model_filename
    files = [named] if named else () if config.platform else first_version
    by_platform = PLATFORM_BACKENDS.get(config.platform, "")
    for file, backend in FILE_BACKENDS.items():
        if backend == by_platform or file in files:
            return backend
    # The last resort is a folder named `model.<backend>`.
    return "" if config.platform or named else name.partition(".")[2]


def composed(name: str) -> str:
    """One spelling of an accented name, since macOS stores `é` as two characters."""
    return unicodedata.normalize("NFC", name)


def compose_names(config: ModelConfig) -> bool:
    """Spell the config's model names as `composed` does, and say whether that changed any."""
    steps = config.ensemble_scheduling.step
    holders = [(config, "name"), *((step, "model_name") for step in steps)]
    stale = [pair for pair in holders if not unicodedata.is_normalized("NFC", getattr(*pair))]
    for holder, key in stale:
        setattr(holder, key, composed(getattr(holder, key)))
    return bool(stale)


def needs_gpu(config: ModelConfig) -> bool:
    """Whether Triton refuses this config on a computer without a GPU."""
    gpu = model_config_pb2.ModelInstanceGroup.KIND_GPU
    return any(group.kind == gpu or group.gpus for group in config.instance_group)


def on_cpu(config: ModelConfig) -> ModelConfig:
    """A copy of `config` whose GPU instances are on the CPU."""
    changed = model_config_pb2.ModelConfig()
    changed.CopyFrom(config)
    for group in changed.instance_group:
        if group.kind == group.KIND_GPU or group.gpus:
            group.kind = group.KIND_CPU
            group.ClearField("gpus")
    return changed
