"""A model's weights: which files hold them, how many they are, and the forms that do not serve."""

import posixpath
import re
from dataclasses import dataclass
from typing import Any

from tritonup.add.draft import AddError
from tritonup.add.pretrained import Pretrained
from tritonup.add.task import OWN_CODE
from tritonup.repository.findings import quoted

_FORMS = ("model.safetensors", "pytorch_model.bin")
_QUANTIZATION = re.compile(r"(?:^|[-._/])((?:[IT]?Q|B?F|MXFP)[0-9]\w*)(?:-[^/]*)?\.gguf$", re.I)
_OWN_FILES = (".onnx", ".pt2", ".pt", ".joblib", ".skops")


@dataclass(frozen=True)
class Weights:
    size: int
    """In bytes."""
    parameters: int


def find_weights(model: Pretrained, folder: str, config: dict[str, Any]) -> Weights:
    """Those of the one form that transformers would load."""
    names = _files(model, folder)
    if not names:
        raise explain_no_model(model, "weights for PyTorch")
    size = sum(model.sizes[name] for name in names)
    # The 64-bit integers are positions and counters, which are not parameters.
    counts = (count for kind, count in model.parameter_counts(names).items() if kind != "I64")
    halved = "16" in str(config.get("dtype") or config.get("torch_dtype"))
    return Weights(size, sum(counts) or size // (2 if halved else 4))


def explain_no_model(model: Pretrained, lacking: str) -> AddError:
    """Says what the files are instead."""
    label, names = model.label, sorted(model.sizes)
    if "adapter_config.json" in names:
        base = model.settings("adapter_config.json").get("base_model_name_or_path") or "its base"
        return AddError(
            f"{label} is an adapter, such as a LoRA, for {str(base)[:200]}. Merge the two with "
            "PEFT's `merge_and_unload()`, save the result, and add that folder."
        )
    if quantized := [name for name in names if name.endswith(".gguf") and "mmproj" not in name]:
        found = sorted({m[1].upper() for m in map(_QUANTIZATION.search, quantized) if m})
        choice = f":{'Q4_K_M' if 'Q4_K_M' in found else found[0]}" if found else f"/{quantized[0]}"
        return AddError(
            f"{label} holds GGUF files: {quoted(found or quantized, 30)}. Choose one, as in "
            f"`tritonup add {label}{choice}`."
        )
    if "model_index.json" in names:
        return AddError(f"{label} is a diffusion pipeline, for which there is no task. {OWN_CODE}")
    if "config.pbtxt" in names:
        return AddError(f"{label} is a Triton model already. Copy it into the model repository.")
    if files := [name for name in names if name.endswith(_OWN_FILES)]:
        return AddError(
            f"{label} has no {lacking}, only {quoted(files, 4)}. Add the original model instead, "
            "or add one such file by its path on this computer, to serve its bare tensors."
        )
    if inner := [posixpath.dirname(name) for name in names if name.endswith("/config.json")]:
        where = f"There may be a model further down, in {quoted(inner, 4)}. Add that as a folder."
        if lacking == "config.json":
            return AddError(f"{label} has no {lacking}. {where}")
    return AddError(
        f"{label} has no {lacking}. It needs the files that transformers' `save_pretrained` "
        "writes, such as config.json and model.safetensors."
    )


def _files(model: Pretrained, folder: str) -> list[str]:
    for form in _FORMS:
        if (whole := posixpath.join(folder, form)) in model.sizes:
            return [whole]
        if places := model.settings(f"{form}.index.json", folder).get("weight_map"):
            shards = sorted({posixpath.join(folder, shard) for shard in places.values()})
            if absent := [shard for shard in shards if shard not in model.sizes]:
                raise model.damaged(f"{whole}.index.json", f"lists the missing {quoted(absent, 3)}")
            return shards
    return []
