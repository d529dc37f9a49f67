"""Tell a model file's real format from its first bytes. Nothing is unpickled or run."""

import enum
import zipfile
from pathlib import Path

from tritonup.repository.findings import SERVE_PT2, unreadable


class ModelFormat(enum.Enum):
    """Each value says what the file is, and what to do when another format was wanted."""

    EMPTY = ("empty", "Export or download the model again.")
    LFS = ("a Git LFS pointer, not the model", "Fetch the real file with `git lfs pull`.")
    ANNEX = ("a git-annex pointer, not the model", "Fetch the real file with `git annex get`.")
    PAGE = ("a web page", "Download the raw file; on Hugging Face, `/resolve/`, not `/blob/`.")
    GGUF = ("a GGUF file", "")
    SAFETENSORS = ("a safetensors file, which has weights and no graph", "")
    PICKLE = ("a pickle from `torch.save`, such as a `state_dict`", "")
    TORCHSCRIPT = ("TorchScript", 'Name it `model.pt`, with `backend: "pytorch"`.')
    PT2 = ("a PT2 archive", SERVE_PT2)
    ZIP = ("a zip archive", "Unpack it.")
    CUT_ZIP = ("an archive that is damaged or cut short", "Copy or download it again.")
    HDF5 = ("an HDF5 file, such as Keras saves", "")
    ONNX = ("an ONNX model", 'Name it `model.onnx`, with `backend: "onnxruntime"`.')
    ORT = ("in ONNX Runtime's own format", 'Serve it with `backend: "onnxruntime"`.')
    PLAN = ("a TensorRT plan", 'Name it `model.plan`, with `backend: "tensorrt"`.')
    UNKNOWN = ("in no known format", "")


PLACEHOLDERS = (ModelFormat.EMPTY, ModelFormat.LFS, ModelFormat.ANNEX)
_STARTS = {
    b"version https://git-lfs.github.com/spec/": ModelFormat.LFS,
    b"/annex/objects/": ModelFormat.ANNEX,
    b"GGUF": ModelFormat.GGUF,
    b"\x89HDF": ModelFormat.HDF5,
    b"ptrt": ModelFormat.PLAN,
    b"ftrt": ModelFormat.PLAN,
    **{bytes([0x80, protocol]): ModelFormat.PICKLE for protocol in range(2, 6)},
}


def sniff(path: Path) -> ModelFormat:
    try:
        with path.open("rb", buffering=0) as stream:
            head = stream.read(64)
    except OSError as reason:
        raise unreadable(path, reason) from None
    if not head:
        return ModelFormat.EMPTY
    if head[8:10] == b'{"' and head[4:8] == bytes(4):
        return ModelFormat.SAFETENSORS
    if known := next((form for start, form in _STARTS.items() if head.startswith(start)), None):
        return known
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return ModelFormat.PAGE
    if head.startswith(b"PK\x03\x04"):
        return _archive(path)
    if head[4:8] == b"ORTM":
        return ModelFormat.ORT
    # Field 1, `ir_version`, and then another of a model's fields.
    onnx = (
        len(head) > 2
        and head[0] == 8
        and head[1] < 64
        and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42"
    )
    return ModelFormat.ONNX if onnx else ModelFormat.UNKNOWN


def _archive(path: Path) -> ModelFormat:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return ModelFormat.CUT_ZIP
    if {"constants.pkl", "data.pkl"} <= names:
        return ModelFormat.TORCHSCRIPT
    if "archive_format" in names:
        return ModelFormat.PT2
    return ModelFormat.PICKLE if "data.pkl" in names else ModelFormat.ZIP
