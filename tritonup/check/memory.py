"""Whether the models fit the GPU's memory, alone and together.

An error rests on lower bounds only. What might not fit once overheads are added is a warning.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tritonup.check.architecture import Architecture, architecture_of
from tritonup.check.hardware import GIB, Gpus, in_gib
from tritonup.check.models import Checked
from tritonup.check.report import ModelFindings
from tritonup.check.vllm import Engine

_DEFAULT_SHARE = 0.9
_OVERHEAD = GIB  # A CUDA context and activations, roughly.
_HOLD_THEIR_FILE = ("onnxruntime", "pytorch", "tensorrt")
_WEIGHTS = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".onnx", ".gguf", ".plan", ".engine")


@dataclass(frozen=True)
class _Claim:
    """What one model takes on one GPU."""

    report: ModelFindings
    least: int
    likely: int


def check_memory(
    models: Sequence[Checked], gpus: Gpus, *, runs_vllm: bool, portable: bool = False
) -> None:
    """`portable` says that the portable engine is known to serve the `vllm` models."""
    claims: dict[int, list[_Claim]] = defaultdict(list)
    for model in map(_without_savings, models) if portable else models:
        for device, claim in _claims(model, gpus, runs_vllm=runs_vllm):
            claims[device].append(claim)
    for device in sorted(claims):
        if _check_device(claims[device], gpus):
            break  # The other GPUs usually have the same models.


def _without_savings(model: Checked) -> Checked:
    engines = [
        replace(each, values={k: v for k, v in each.values.items() if k not in each.savings})
        for each in model.contents.engines
    ]
    return replace(model, contents=replace(model.contents, engines=engines))


def _claims(model: Checked, gpus: Gpus, *, runs_vllm: bool) -> Iterator[tuple[int, _Claim]]:
    report, source = model.report, model.report.source
    copies = {} if source.backend == "ensemble" else _copies(report.config, gpus.count)
    for engine in model.contents.engines if copies else ():
        if engine.gpus > gpus.count:
            continue  # That has its own error.
        fits = _check_engine(engine, gpus, runs_vllm=runs_vllm)
        # vLLM takes its whole share at the start, unless the cache's size is given.
        reserves = runs_vllm and fits and "kv_cache_memory_bytes" not in engine.values
        share = int(_share(engine) * gpus.bytes_each) if fits else 0
        for device, count in _engine_copies(engine, copies).items():
            yield device, _Claim(report, share * count * reserves, share * count)
    if source.backend == "vllm" or not copies:
        return
    sizes = {path: status.st_size for path, status in source.listing.files.items()}
    certain = source.backend in _HOLD_THEIR_FILE
    if certain:
        weights = sum(sizes.get(path, 0) for path in model.contents.weights)
    else:
        old = tuple(f"{v}/" for v in source.versions if v not in model.served)
        weights = sum(n for p, n in sizes.items() if p.endswith(_WEIGHTS) and not p.startswith(old))
        if not weights:
            cause = "Its files do not show how much GPU memory it needs, so it was not counted."
            report.add("note", ("backend",), cause, "Leave room for it, or give it KIND_CPU.")
    # A TorchScript model of the kind KIND_MODEL places itself.
    certain &= all(group.kind != group.KIND_MODEL for group in report.config.instance_group)
    for device, count in copies.items():
        yield device, _Claim(report, weights * count * certain, weights * count)


def _copies(config: Any, count: int) -> dict[int, int]:
    """The number of instances on each GPU."""
    if not config.instance_group:
        return dict.fromkeys(range(count), 1)
    copies: dict[int, int] = defaultdict(int)
    for group in config.instance_group:
        devices = [0] if group.kind == group.KIND_MODEL else group.gpus or range(count)
        if group.kind != group.KIND_CPU and all(0 <= device < count for device in devices):
            for device in devices:
                copies[device] += max(group.count, 1)
    return copies


def _engine_copies(engine: Engine, copies: dict[int, int]) -> dict[int, int]:
    parameters = engine.report.config.parameters
    if "GPU_DEVICE_IDS" in parameters:
        words = [word.strip() for word in parameters["GPU_DEVICE_IDS"].string_value.split(",")]
        devices = [int(word) for word in words if word.isdecimal() and len(word) < 4]
    else:
        devices = list(range(engine.gpus)) if engine.gpus > 1 else []
    return dict.fromkeys(devices, max(copies.values())) or copies


def _share(engine: Engine) -> float:
    return float(engine.values.get("gpu_memory_utilization", _DEFAULT_SHARE))


def _check_engine(engine: Engine, gpus: Gpus, *, runs_vllm: bool) -> bool:
    """Returns False after an error."""
    shape = architecture_of(engine)
    if not shape.weight_bytes:
        if not engine.folder and not engine.model.startswith("/"):
            cause = f"tritonup cannot tell offline whether `{engine.model}` fits in the GPU."
            engine.add("note", "model", cause, f"Run `{_download(engine)}`, and check again.")
        return True
    unpacked = 0 if runs_vllm else shape.parameters * _element_bytes(engine)
    weights = unpacked or _loaded_weights(engine, shape) // engine.gpus
    tokens = engine.values.get("max_model_len", shape.context)
    tokens = tokens if type(tokens) is int and tokens > 0 else 0
    per_token = _cache_bytes_per_token(engine, shape)
    cache, room = tokens * per_token, int(_share(engine) * gpus.bytes_each)
    fixed = "kv_cache_memory_bytes" in engine.values
    if fixed:
        cache, room = min(engine.values["kv_cache_memory_bytes"], 2**50), gpus.bytes_each
    if not per_token and not fixed:
        cause = f"The KV cache of `{engine.model}` was not counted, since its size is unknown."
        engine.add("note", "model", cause, "Leave room for `max_model_len` tokens.")
    if weights + cache + _OVERHEAD <= room:
        return True

    roughly = "roughly (going by its name) " if shape.guessed else ""
    what = "unpacked weights" if unpacked else "weights"
    of_cache = "" if fixed else f" for {tokens:,} tokens"
    cause = (
        f"`{engine.model}` needs {roughly}{in_gib(weights)} for {what}"
        + (f" and {in_gib(cache)} of KV cache{of_cache}" if cache else "")
        + f" on each GPU, and gets {in_gib(room)} of the {gpus.card}'s {in_gib(gpus.bytes_each)}."
    )
    spare = (room - weights - _OVERHEAD) // per_token // 1024 * 1024 if per_token else 0
    if spare > 0 and not fixed:
        key, fix = "max_model_len", f'Set `"max_model_len": {spare}` or less.'
    elif weights + cache + _OVERHEAD <= 0.95 * gpus.bytes_each:
        key, fix = "gpu_memory_utilization", "Raise `gpu_memory_utilization`."
    elif unpacked:
        key, fix = "model", "Use a larger GPU, or a vLLM image, which keeps GGUF weights packed."
    else:
        key, fix = "model", "Use a larger GPU, several with `tensor_parallel_size`, or quantize it."
    # The portable backend takes what it needs, and only the GPU itself limits it.
    over = weights + cache > room if runs_vllm else weights > gpus.bytes_each
    fatal = over and not shape.guessed and "hf_overrides" not in engine.values
    tight = "" if weights + cache > room else " That leaves little for activations."
    engine.add("error" if fatal else "warning", key, cause + tight, fix)
    return not fatal


def _download(engine: Engine) -> str:
    if not (remote := engine.on_hub):
        return f"hf download {engine.model}"
    files = remote.file or f"--include '*{remote.quantization}*.gguf'"
    return f"hf download {remote.repository} {files}"


def _element_bytes(engine: Engine) -> int:
    """vLLM loads a float32 checkpoint in 16 bits unless it is told otherwise."""
    return 4 if engine.values.get("dtype") in ("float", "float32") else 2


def _loaded_weights(engine: Engine, shape: Architecture) -> int:
    weights = shape.weight_bytes
    if not shape.quantized:
        saved = 2 if shape.guessed or shape.dtype in ("float16", "bfloat16") else 4
        weights = weights * _element_bytes(engine) // saved
        if method := engine.values.get("quantization"):
            weights //= 2 if method == "fp8" else 4
    offloaded = engine.values.get("cpu_offload_gb")
    if isinstance(offloaded, int | float) and 0 < offloaded < 2**20:
        weights -= int(offloaded * GIB) * engine.gpus
    return max(weights, 0)


def _cache_bytes_per_token(engine: Engine, shape: Architecture) -> int:
    """On each GPU: a key and a value for every layer and KV head."""
    element = _element_bytes(engine) if engine.values.get("kv_cache_dtype", "auto") == "auto" else 1
    return 2 * shape.layers * shape.kv_heads * shape.head_size * element // engine.gpus


def _check_device(claims: list[_Claim], gpus: Gpus) -> bool:
    """Returns whether there was a finding."""
    claims = sorted((claim for claim in claims if claim.likely), key=lambda claim: -claim.likely)
    least, likely = sum(c.least for c in claims), sum(c.likely for c in claims)
    alone = len(claims) == 1 and claims[0].report.source.backend == "vllm"
    if likely + (0 if alone else _OVERHEAD) <= gpus.bytes_each:
        return False
    parts = ", ".join(f"`{c.report.source.name}` {in_gib(c.likely)}" for c in claims[:8])
    fatal = least > gpus.bytes_each
    cause = (
        f"The models {'need' if fatal else 'may need'} {in_gib(likely)} of one {gpus.card}, "
        f"which has {in_gib(gpus.bytes_each)}: {parts}{', and more' * (len(claims) > 8)}."
    )
    fix = "Use fewer instances or models, or a larger GPU."
    if any(claim.report.source.backend == "vllm" for claim in claims):
        fix = f"Lower `gpu_memory_utilization`, which is {_DEFAULT_SHARE} unless it is set. {fix}"
    claims[0].report.add("error" if fatal else "warning", ("instance_group",), cause, fix)
    return True
