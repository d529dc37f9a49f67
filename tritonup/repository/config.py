"""Read `config.pbtxt` with Triton's own schema."""

import codecs
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from tritonup.errors import RepositoryError

ModelConfig = Any  # `model_config_pb2.ModelConfig`, which comes without type information.

_MOST_BYTES = 1 << 20
_PLATFORM_BACKENDS = {
    "ensemble": "ensemble",
    "onnxruntime_onnx": "onnxruntime",
    "pytorch_libtorch": "pytorch",
    "tensorflow_graphdef": "tensorflow",
    "tensorflow_savedmodel": "tensorflow",
    "tensorrt_plan": "tensorrt",
}


def read_text(path: Path) -> str:
    """A small text file as any editor saves it, with plain line ends and no byte-order mark."""
    if path.stat().st_size > _MOST_BYTES:
        raise RepositoryError(f"{path} is larger than the limit of 1 MiB.")
    raw = path.read_bytes()
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise RepositoryError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_config(text: str, path: Path) -> ModelConfig:
    """Parse the text of the config at `path`."""
    try:
        return text_format.Parse(text, model_config_pb2.ModelConfig())
    except text_format.ParseError as error:
        raise RepositoryError(f"{path}:{error}") from None


def backend_of(config: ModelConfig) -> str:
    """The backend that a config names, directly or by its platform; else nothing."""
    return str(config.backend or _PLATFORM_BACKENDS.get(config.platform, ""))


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
