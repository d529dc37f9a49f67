"""Each backend and task twice in one repository: for the GPU, and in float32 for the CPU."""

import json
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from benchmarks.gpu.checks import wide_models
from benchmarks.gpu.inputs import STEERED_TOKENS, WIDTH
from benchmarks.gpu.kit import SHAPES
from tritonup.add.config import Tensor, write_config
from tritonup.backends.served.engine.settings import TASKS

ON_CPU = "-cpu"
REQUIREMENTS = ("av", "onnx", "pillow", "torch", "transformers>=5")
NETWORKS = Path(__file__).parent / "checks/networks.py"
LANGUAGE, WIDE_ENCODER, WIDE_DECODER = "vllm", "wide-encoder", "wide-decoder"
TENSOR_FILES = {"pytorch": "model.pt", "onnxruntime": "model.onnx", "torch-export": "model.pt2"}
PARAMETERS = {
    "embedding": 22_713_728,
    "embedding-mpnet": 109_486_978,
    "reranking": 22_714_113,
    "text-classification": 66_955_010,
    "image-classification": 25_610_205,
    "speech-to-text": 37_760_640,
}
"""Of the models in `SHAPES` as Hugging Face has them."""
COMPARED = (*TENSOR_FILES, *PARAMETERS, LANGUAGE)
NO_GPU_PATH = {"scikit-learn": "the library has no GPU code, so the engine keeps it on the CPU"}
_BATCH = {"image-classification": 64, "speech-to-text": 16}
_CPU = "instance_group { kind: KIND_CPU }"
# One instance, so that the request after a failure reaches the process that failed.
_ONE, _ITS_OWN = "instance_group { count: 1 }", "instance_group { kind: KIND_MODEL }"


def write_repository(
    root: Path,
    sources: Path,
    parameters: Mapping[str, int] | None = None,
    *,
    rehearse: bool = False,
    without: Collection[str] = (),
) -> None:
    """`sources` has what `NETWORKS` wrote. With `parameters`, it has the weights of `SHAPES` too,
    and else the server downloads the real ones. A rehearsal uses half precision on the CPU."""
    on_gpu = (_CPU, "float16") if rehearse else (_ONE, "auto")
    for name in (name for name in COMPARED if name not in without):
        for suffix, (place, precision) in (("", on_gpu), (ON_CPU, (_CPU, "float32"))):
            version = _version(root / f"{name}{suffix}")
            if name in TENSOR_FILES:
                _tensor_model(version, name, sources, place)
                continue
            if parameters:
                shutil.copytree(sources / name, version / "weights", copy_function=os.link)
            model = "weights" if parameters else SHAPES[name]
            if name != LANGUAGE:
                own = {"parameters": (parameters or PARAMETERS)[name], "precision": precision}
                _task(version, name.removesuffix("-mpnet"), place, model=model, **own)
            elif suffix:
                _reference(version, model)
            else:
                # Without a size for its cache, the portable engine's limit is a share of the card.
                own = {"dtype": "bfloat16", "kv_cache_memory_bytes": 2**27} if parameters else {}
                _language(version, rehearse, model=model, max_model_len=2048, **own)
    if WIDE_ENCODER not in without:
        count = wide_models.write_encoder((version := _version(root / WIDE_ENCODER)) / "weights")
        own = {"parameters": count, "precision": on_gpu[1]}
        _task(version, "embedding", on_gpu[0], model="weights", **own)
    if WIDE_DECODER not in without:
        wide_models.write_decoder((version := _version(root / WIDE_DECODER)) / "weights")
        limits = dict.fromkeys(("max_model_len", "max_num_batched_tokens"), wide_models.LONGEST)
        # A CPU's kernels for 16 bits would pad its narrow side to gigabytes.
        dtype = "float32" if rehearse else "bfloat16"
        _language(version, rehearse, model="weights", dtype=dtype, **limits)


def _tensor_model(version: Path, name: str, sources: Path, place: str) -> None:
    shutil.copy(sources / TENSOR_FILES[name], version)
    tensors = ([Tensor(tensor, "TYPE_FP32", [-1, WIDTH])] for tensor in ("x", "output"))
    backend = "tritonup" if name in TASKS else name
    config = write_config(backend, *tensors, max_batch_size=256, more=[place])
    if name in TASKS:
        _write(version, config, TASKS[name].requirements, task=name, model=TENSOR_FILES[name])
    else:
        _write(version, config)


def _task(version: Path, task: str, place: str, **settings: object) -> None:
    inputs = [Tensor(name, kind, [1]) for name, kind in TASKS[task].inputs.items()]
    outputs = [Tensor(name, kind, [-1]) for name, kind in TASKS[task].outputs.items()]
    size = _BATCH.get(task, 256)
    config = write_config("tritonup", inputs, outputs, max_batch_size=size, more=[place])
    _write(version, config, TASKS[task].requirements, task=task, **settings)


def _language(version: Path, rehearse: bool, **settings: object) -> None:
    _write(version, write_config(LANGUAGE, more=[_CPU if rehearse else _ITS_OWN]), **settings)


def _reference(version: Path, model: str) -> None:
    shutil.copy(NETWORKS.with_name("reference_model.py"), version / "model.py")
    (version / "reference.json").write_text(json.dumps({"model": model, "tokens": STEERED_TOKENS}))
    tensors = [Tensor("text", "TYPE_STRING", [1])], [Tensor("logprobs", "TYPE_FP32", [-1])]
    config = write_config("python", *tensors, max_batch_size=256, more=[_CPU])
    _write(version, config, TASKS["embedding"].requirements)


def _version(folder: Path) -> Path:
    (folder / "1").mkdir(parents=True)
    return folder / "1"


def _write(version: Path, config: bytes, needs: Collection[str] = (), **settings: object) -> None:
    version.with_name("config.pbtxt").write_bytes(config)
    if needs:
        version.with_name("requirements.txt").write_text("\n".join(needs))
    if settings:
        (version / "model.json").write_text(json.dumps(settings))
