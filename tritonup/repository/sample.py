"""The request with which a model is proved, if its author supplies one."""

import base64
import json
import math
import os
import posixpath
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tritonup.errors import suggest
from tritonup.repository.files import is_litter
from tritonup.repository.findings import FaultyFile, quoted, unreadable
from tritonup.repository.text import line_of_key, read_json, read_text

SAMPLE = "sample_request.json"
BLANK_TEXT = "YOUR TEXT"
STREAM_IS_TEXT = (
    "A model that streams is tested over HTTP, which carries neither raw bytes nor 16-bit floats, "
    "and only one size that varies. Name the model in the setting `skipProof`."
)
_KEYS = ("inputs", "parameters", "outputs", "tolerance")
_TEXT_FILES = (".txt", ".md", ".json", ".csv")
_MOST_FILE_BYTES = 16 << 20  # Of all the files of one sample.
_MOST_DEPTH = 32
_MOST_BLANKS = 16
_LONG_BLANK = 450  # The middle of a long message is not printed.
_PHOTO = {"file": "photo.jpg"}


@dataclass(frozen=True)
class Sample:
    """Values by input name, the request's parameters, and what the answer should be."""

    inputs: dict[str, Any]
    parameters: dict[str, Any]
    outputs: dict[str, Any] = field(default_factory=dict)
    tolerance: float = 1e-4


def read_sample(folder: Path) -> Sample | None:
    """The model's `sample_request.json`.

    In it, `{"b64": "…"}` stands for bytes, and `{"file": "…"}` for the content of a file beside it.
    """
    path = folder / SAMPLE
    if not path.is_file():
        return None
    content = read_json(path, _bytes)

    def refuse(key: str, cause: str, fix: str) -> FaultyFile:
        return FaultyFile(path, cause, fix, line_of_key(read_text(path), key))

    given = {"parameters": {}, "outputs": {}, **content} if isinstance(content, dict) else {}
    for key in given:
        if key not in _KEYS:
            fix = suggest(key[:80], _KEYS).strip() or f"The keys are {quoted(_KEYS)}."
            raise refuse(key, f"`{key[:80]}` is not a key of a sample request.", fix)
    for key in ("inputs", "parameters", "outputs"):
        if not isinstance(given.get(key), dict):
            cause = f'It must look like {{"{key}": {{"NAME": VALUE}}}}.'
            raise refuse(key, cause, "Give each value under its name.")
    tolerance = given.get("tolerance", Sample.tolerance)
    if type(tolerance) not in (int, float) or not 0 <= tolerance <= sys.float_info.max:
        raise refuse("tolerance", "`tolerance` must be 0 or more.", "Write a number such as 0.001.")
    files = _Files(path)
    inputs, outputs = (
        {name: files.put_into(value, name) for name, value in given[side].items()}
        if files.are_named
        else given[side]
        for side in ("inputs", "outputs")
    )
    return Sample(inputs, given["parameters"], outputs, float(tolerance))


def how_to_write_sample(folder: Path, inputs: Iterable[tuple[str, str, Sequence[int]]]) -> str:
    """Advice with a sample to fill in. `inputs` have a name, the protocol's type and a shape."""
    values = {name: _blank(name, datatype, shape) for name, datatype, shape in inputs}
    text = json.dumps({"inputs": values}, ensure_ascii=False)
    hints = {
        BLANK_TEXT: f"For a file, such as an image, write {json.dumps(_PHOTO)} as the value.",
        json.dumps(_PHOTO): "It sends the bytes of a file in the same folder.",
        '.npy"': "`numpy.save` writes a .npy file.",
    }
    sentences = [f"Save {text} as {folder / SAMPLE}, and put real values in it."]
    sentences += [hint for sign, hint in hints.items() if sign in text]
    sentences += ["`tritonup check --json` prints it uncut."] * (len(text) > _LONG_BLANK)
    return " ".join(
        [*sentences, "To deploy the model untested, name it in the setting `skipProof`."]
    )


def _blank(name: str, datatype: str, shape: Sequence[int]) -> Any:
    if datatype == "UINT8" and tuple(shape) in ((-1,), (-1, -1)):
        return _PHOTO
    sizes = [max(size, 1) for size in shape[:_MOST_DEPTH]]
    if math.prod(sizes) > _MOST_BLANKS:
        return {"file": f"{re.sub(r'[^A-Za-z0-9]+', '_', name)}.npy"}
    value: Any = {"BYTES": BLANK_TEXT, "BOOL": True}.get(datatype, 1 if "INT" in datatype else 1.0)
    # The client puts in the leading dimensions of one, and a list shows where more values may go.
    while sizes and sizes[0] == 1 and (len(sizes) > 1 or datatype == "BYTES"):
        del sizes[0]
    for size in reversed(sizes):
        value = [value] * size
    return value


def _bytes(item: dict[str, Any]) -> Any:
    return base64.b64decode(item["b64"], validate=True) if set(item) == {"b64"} else item


class _Files:
    """Reads the files that one sample names."""

    def __init__(self, sample: Path) -> None:
        self._sample, self._text, self._size = sample, read_text(sample), 0
        self.are_named = '"file"' in self._text

    def put_into(self, value: Any, tensor: str, depth: int = 0) -> Any:
        if isinstance(value, list) and depth < _MOST_DEPTH:
            return [self.put_into(item, tensor, depth + 1) for item in value]
        if not (isinstance(value, dict) and set(value) == {"file"}):
            return value
        path = self._find(value["file"], line_of_key(self._text, tensor))
        try:
            return _content(path)
        except OSError as reason:
            raise unreadable(path, reason) from None

    def _find(self, given: object, line: int) -> Path:
        def refuse(cause: str, fix: str) -> FaultyFile:
            return FaultyFile(self._sample, cause, fix, line)

        if not (isinstance(given, str) and given):
            raise refuse("`file` must be a file's name.", 'Write {"file": "photo.jpg"}.')
        folder, name = self._sample.parent, posixpath.normpath(given.replace("\\", "/"))
        parts = name.split("/")
        # It must be part of the release, so that a new sample is sent even if nothing else changed.
        if parts[0] in ("", "..", "~") or parts[0].endswith(":") or any(map(is_litter, parts)):
            cause = f"`{given}` is not among the files that are deployed with this sample."
            raise refuse(cause, f"Copy it to {folder}, and give only its name.")
        if not os.path.isfile(path := folder / name):  # noqa: PTH113 (never raises)
            near = suggest(name[:200], (entry.name for entry in folder.iterdir())).strip()
            raise refuse(f"There is no file `{given}`.", near or f"Copy it to {folder}.")
        self._size += path.stat().st_size
        if self._size > _MOST_FILE_BYTES:
            cause = f"With `{given}`, the sample is larger than the limit of 16 MiB."
            raise refuse(cause, "Use a smaller file.")
        return path


def _content(path: Path) -> Any:
    """An array for `.npy`, text for the usual text files, and else every byte."""
    raw, suffix = path.read_bytes(), path.suffix.lower()
    if raw.startswith(b"version https://git-lfs."):
        raise FaultyFile(path, "It is a Git LFS pointer.", "Run `git lfs pull`.")
    if suffix in _TEXT_FILES:
        return read_text(path)
    if suffix != ".npy":
        return raw
    import numpy as np  # Slow to import, and few samples need it.

    try:
        # Mapped, so that a header that claims more than the file has allocates nothing.
        return np.lib.format.open_memmap(path, mode="r").tolist()
    except (ValueError, OverflowError, MemoryError) as reason:
        cause = f"It is not a whole NumPy array of numbers or text: {reason}"
        raise FaultyFile(path, cause, "Write it again with `numpy.save`.") from None
