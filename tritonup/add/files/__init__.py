"""Draft a model's folder from a model's file, which is known by its content."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tritonup.add.draft import AddError, Draft
from tritonup.add.files.exported import draft_exported
from tritonup.add.files.gguf import draft_gguf
from tritonup.add.files.onnx import draft_onnx
from tritonup.add.files.options import Options, parse_options
from tritonup.add.files.pickles import is_compressed
from tritonup.add.files.python import draft_python
from tritonup.add.files.scikit import draft_scikit
from tritonup.add.files.scikit_file import CHECKPOINT, SKOPS_SCHEMA, read_pickle, read_skops
from tritonup.add.files.torchscript import draft_torchscript
from tritonup.backends.served.engine.exported_archive import OLD_PROGRAM
from tritonup.check.formats import ModelFormat, sniff
from tritonup.progress import OnProgress

__all__ = ["SUFFIXES", "draft_file", "draft_python"]

_PICKLES = (".joblib", ".pkl", ".pickle")
SUFFIXES = (".onnx", ".pt", ".pth", ".pt2", ".gguf", ".skops", *_PICKLES)

_READERS: dict[ModelFormat, Callable[[Path, str, Options], Draft]] = {
    ModelFormat.ONNX: draft_onnx,
    ModelFormat.TORCHSCRIPT: draft_torchscript,
    ModelFormat.PT2: draft_exported,
    ModelFormat.GGUF: draft_gguf,
}
_KINDS = "Add an ONNX, TorchScript, torch.export, GGUF or scikit-learn file."
_ADVICE = {
    ModelFormat.SAFETENSORS: "If a config.json lies beside it, add their folder.",
    ModelFormat.HDF5: "Convert it to ONNX, and add that.",
    ModelFormat.ORT: "Add the .onnx file that it was made from.",
    ModelFormat.PLAN: "Put it in the model repository yourself, as NAME/1/model.plan.",
    ModelFormat.ZIP: f"Unpack it, or convert it. {_KINDS}",
    ModelFormat.UNKNOWN: _KINDS,
}
# `torch.save` starts a file that is no zip archive with this number.
_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_LZ4 = b"\x04\x22\x4d\x18"


def draft_file(
    path: Path,
    name: str,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    requirements: Sequence[str] = (),
    max_batch_size: int | None = None,
    trust_pickle: bool = False,
    confirm: Callable[[str], bool],
    report: OnProgress,
) -> Draft:
    """No code in the file runs unless `trust_pickle` or `confirm` allows it."""
    options = parse_options(inputs, outputs, requirements, max_batch_size)
    try:
        with path.open("rb") as stream:
            start = stream.read(32)
        found, suffix = sniff(path), path.suffix.lower()
        held = _names_in(path) if found is ModelFormat.ZIP else []
        if OLD_PROGRAM in held or any("data/aotinductor/" in entry for entry in held):
            found = ModelFormat.PT2
        elif found is ModelFormat.UNKNOWN and suffix == ".onnx":
            found = ModelFormat.ONNX  # Its fields may come in any order.
        if found in _READERS:
            return _READERS[found](path, name, options)
        if found is ModelFormat.PICKLE and (start.startswith(b"PK") or _TORCH_MAGIC in start):
            raise AddError(f"{path} {CHECKPOINT}")
        if start.startswith(_LZ4):
            raise AddError(
                f"{path} is compressed with LZ4. Save it with `joblib.dump(model, FILE, "
                "compress=3)`, which needs no further package."
            )
        if SKOPS_SCHEMA in held:
            saved = read_skops(path)
        elif found is ModelFormat.PICKLE or (
            found is ModelFormat.UNKNOWN and (suffix in _PICKLES or is_compressed(start))
        ):
            saved = read_pickle(path)
        else:
            raise AddError(f"{path} is {found.value[0]}. {_ADVICE.get(found, found.value[1])}")
        allowed = (lambda question: True) if trust_pickle else confirm
        return draft_scikit(saved, name, options, allowed, report)
    except OSError as reason:
        raise AddError(
            f"Cannot read {reason.filename or path}: {reason.strerror}. Check its path and its "
            "permissions."
        ) from None


def _names_in(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return archive.namelist()
