"""Each backend and task twice in one repository: for the GPU, and in float32 for the CPU."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from tritonup.add.config import Tensor, write_config
from tritonup.backends.served.engine.settings import TASKS

ON_CPU = "-cpu"
WIDTH = 64
REQUIREMENTS = ("av", "onnx", "pillow", "torch", "transformers>=5")
_CPU = "instance_group { kind: KIND_CPU }"
_BATCH = {"image-classification": 64, "speech-to-text": 16}
_TENSORS = ("input", "output")
_FILES = {"pytorch": "model.pt", "onnxruntime": "model.onnx", "torch-export": "model.pt2"}


def write_repository(
    root: Path, sources: Path, parameters: Mapping[str, int], *, rehearse: bool
) -> None:
    """`sources` has what `weights.py` made. A rehearsal computes in half precision on the CPU."""
    for suffix in ("", ON_CPU):
        placed = [_CPU] if suffix or rehearse else []
        precision = "float32" if suffix else "float16" if rehearse else "auto"
        for name, count in parameters.items():
            version = _version(root / f"{name}{suffix}")
            shutil.copytree(sources / name, version / "weights", copy_function=os.link)
            if name == "vllm":
                own = ["instance_group { kind: KIND_MODEL }"]
                settings = {"dtype": "float32" if suffix else "bfloat16", "max_model_len": 2048}
                _write(
                    version, write_config("vllm", more=placed or own), model="weights", **settings
                )
                continue
            task = name.removesuffix("-mpnet")
            inputs = [Tensor(n, kind, [1]) for n, kind in TASKS[task].inputs.items()]
            outputs = [Tensor(n, kind, [-1]) for n, kind in TASKS[task].outputs.items()]
            size = _BATCH.get(task, 256)
            config = write_config("tritonup", inputs, outputs, max_batch_size=size, more=placed)
            settings = {"task": task, "parameters": count, "precision": precision}
            _write(version, config, model="weights", **settings)
        for name, file in _FILES.items():
            shutil.copy(sources / file, version := _version(root / f"{name}{suffix}"))
            tensors = ([Tensor(tensor, "TYPE_FP32", [WIDTH])] for tensor in _TENSORS)
            backend = "tritonup" if name == "torch-export" else name
            config = write_config(backend, *tensors, max_batch_size=256, more=placed)
            _write(version, config, **({"task": name, "model": file} if backend != name else {}))
    shutil.copy(sources / "greedy.pt", (version := _version(root / "greedy")) / "model.pt")
    _write(
        version, write_config("pytorch", *([Tensor(name, "TYPE_FP32", [1])] for name in _TENSORS))
    )


def _version(folder: Path) -> Path:
    (folder / "1").mkdir(parents=True)
    (folder / "requirements.txt").write_text("\n".join(REQUIREMENTS))
    return folder / "1"


def _write(version: Path, config: bytes, **settings: object) -> None:
    version.with_name("config.pbtxt").write_bytes(config)
    if settings:
        (version / "model.json").write_text(json.dumps(settings))
