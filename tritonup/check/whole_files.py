"""Whether a file of weights or an archive is all there, judged from its start and its end."""

import gzip
import json
import math
import os
import re
import zlib
from pathlib import Path
from typing import BinaryIO

from tritonup.check.formats import ModelFormat, sniff
from tritonup.check.onnx_graph import NotOnnx, read_versions
from tritonup.repository.findings import unreadable
from tritonup.repository.text import MOST_BYTES

AGAIN = "Copy or download it again."
JUDGED = (
    *(".safetensors", ".pt", ".pth", ".ckpt", ".pt2", ".onnx", ".gguf", ".h5", ".hdf5", ".keras"),
    *(".npy", ".npz", ".pkl", ".pickle", ".joblib", ".skops", ".bin", ".model"),
    *(".zip", ".whl", ".tar", ".tar.gz", ".tgz", "tokenizer.json", "vocab.json"),
)
_MOST_HEADER_BYTES = 16 * MOST_BYTES
_TAR_BLOCK = 512
_LEGACY_TORCH = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"  # Its weights follow its last pickle.
_NPY = re.compile(rb"'descr': '[<>|=][biufc](\d+)'.*'shape': \(([\d, ]{0,400})\)")


def damage_of(path: Path, size: int) -> tuple[str, str] | None:
    """The cause and the fix, for a file that is not what its name promises."""
    found, name = sniff(path), path.name
    if found is ModelFormat.ANNEX:
        return "It is a git-annex pointer, not the file itself.", found.value[1]
    if found is ModelFormat.PAGE:
        return "It is a web page, not the file itself.", found.value[1]
    if found is ModelFormat.EMPTY:
        return "It is empty.", AGAIN
    try:
        with path.open("rb") as stream:
            cut = found is ModelFormat.CUT_ZIP or _is_cut(stream, found, name, size)
    except OSError as reason:
        raise unreadable(path, reason) from None
    return ("It is cut short.", AGAIN) if cut else None


def _is_cut(stream: BinaryIO, found: ModelFormat, name: str, size: int) -> bool:
    head = stream.read(_TAR_BLOCK)
    stream.seek(max(size - _TAR_BLOCK, 0))
    tail = stream.read(_TAR_BLOCK)
    stream.seek(0)
    if found is ModelFormat.SAFETENSORS:
        return size < _safetensors_size(stream)
    if found is ModelFormat.GGUF:
        return _is_cut_gguf(stream, size)
    if found is ModelFormat.HDF5 and len(head) >= 48:
        at, width = (28, head[9]) if head[8] >= 2 else (40 + 4 * head[8], head[13])
        return width == 8 and size < int.from_bytes(head[at : at + 8], "little")
    if found is ModelFormat.ONNX and name.endswith(".onnx"):
        return _is_cut_onnx(stream)
    if found is ModelFormat.PICKLE and head.startswith(b"\x80") and _LEGACY_TORCH not in head:
        return name.endswith((".pkl", ".pickle", ".joblib")) and not tail.rstrip(
            b" \r\n\0"
        ).endswith(b".")
    if head.startswith(b"\x93NUMPY\x01") and (array := _NPY.search(head)):
        start, shape = 10 + int.from_bytes(head[8:10], "little"), re.findall(rb"\d+", array[2])
        return size < start + int(array[1]) * math.prod(map(int, shape))
    if head.startswith(b"\x1f\x8b") and name.endswith((".tar.gz", ".tgz")):
        # The last four bytes give the length of the tar archive, which is in whole blocks.
        length = int.from_bytes(tail[-4:], "little")
        return not (length and length % _TAR_BLOCK == 0) and _is_cut_gzip(stream)
    if head[257:262] == b"ustar":
        return size % _TAR_BLOCK != 0 or any(tail)
    if name.endswith(".json") and head.lstrip().startswith(b"{"):
        return not tail.rstrip(b" \t\r\n\0").endswith(b"}")
    return False


def _safetensors_size(stream: BinaryIO) -> int:
    length = int.from_bytes(stream.read(8), "little")
    try:
        header = json.loads(stream.read(min(length, _MOST_HEADER_BYTES)))
        tensors = (each for name, each in header.items() if name != "__metadata__")
        return 8 + length + max(int(each["data_offsets"][1]) for each in tensors)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        return 8 + length


def _is_cut_gguf(stream: BinaryIO, size: int) -> bool:
    from tritonup.backends.served.vllm import gguf_header  # Few side files need it.

    try:
        return any(size < each.start + each.size for each in gguf_header.read(stream.read).tensors)
    except gguf_header.BadFile:
        return stream.tell() == size  # Else its own library may know more of the format.


def _is_cut_onnx(stream: BinaryIO) -> bool:
    try:
        read_versions(stream)
    except NotOnnx:
        return True
    return False


def _is_cut_gzip(stream: BinaryIO) -> bool:
    """Slow, and so only for a file that ends strangely: some tools write it in several parts."""
    try:
        gzip.GzipFile(fileobj=stream).seek(0, os.SEEK_END)
    except (EOFError, zlib.error):
        return True
    except gzip.BadGzipFile as reason:
        return "Not a gzipped file" not in str(reason)  # That is other data after its end.
    return False
