"""List what a pickle holds without loading it: every name in it becomes an empty stand-in.

Nothing that the file names is imported or called. It reads joblib's files too, which may be
compressed, and which put each array's bytes between the pickle's instructions.
"""

import bz2
import gzip
import io
import lzma
import math
import pickle
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, ClassVar

_CHUNK = 1 << 20


class NotPickle(Exception):
    """Its message says what is wrong with the bytes."""


class Inert:
    """Stands for an object of the class, or a result of the function, that `origin` names."""

    origin: ClassVar[tuple[str, str]]
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __call__(self, *arguments: Any) -> "Inert":
        return type(self)(*arguments)

    def _drop(self, *_: Any) -> None:
        """Pickle fills subclasses of list, dict and set through these."""

    append = extend = add = __setitem__ = _drop


@dataclass
class Contents:
    root: Any = None
    names: set[tuple[str, str]] = field(default_factory=set)
    """The module and the name of each class and function."""
    sklearn_versions: set[str] = field(default_factory=set)


def is_compressed(start: bytes) -> bool:
    return start.startswith(tuple(_DECOMPRESSORS))


def list_file(path: Path) -> Contents:
    """Raises `NotPickle`."""
    with path.open("rb") as raw:
        start = raw.peek(8)
        unpack = next((way for mark, way in _DECOMPRESSORS.items() if start.startswith(mark)), None)
        return list_stream(unpack(raw) if unpack else raw)


def list_stream(stream: IO[bytes]) -> Contents:
    """Raises `NotPickle`."""
    contents = Contents()
    try:
        contents.root = _Lister(stream, contents).load()
    except (EOFError, struct.error):
        raise NotPickle("it is cut short") from None
    except Exception:  # Damaged instructions can raise any error at all.
        raise NotPickle("it is damaged or cut short") from None
    return contents


class _Lister(pickle._Unpickler):
    """The unpickler that is written in Python, as joblib's is: the other reads ahead."""

    stack: list[Any]
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(pickle._Unpickler.dispatch)

    def __init__(self, stream: IO[bytes], contents: Contents) -> None:
        super().__init__(stream, encoding="latin-1")
        self._stream, self._contents = stream, contents
        self._classes: dict[tuple[str, str], type] = {}

    def find_class(self, module: str, name: str) -> Any:
        origin = (str(module), str(name))
        if origin not in self._classes:
            self._contents.names.add(origin)
            self._classes[origin] = type("Inert", (Inert,), {"origin": origin})
        return self._classes[origin]

    def persistent_load(self, identity: Any) -> Any:
        return identity

    def _build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if not isinstance(target, Inert):
            raise pickle.UnpicklingError("Only an object has a state.")
        target.state = state
        if isinstance(state, dict) and "_sklearn_version" in state:
            self._contents.sklearn_versions.add(str(state["_sklearn_version"]))
        if target.origin[1] == "NumpyArrayWrapper":
            self._pass_array(state)

    def _pass_array(self, array: dict[str, Any]) -> None:
        code, state = array["dtype"].arguments[0], array["dtype"].state
        if code[0] == "O" or state[7] & 1:  # It holds objects, as a pickle of their own.
            _Lister(self._stream, self._contents).load()
            return
        left = math.prod(map(int, array["shape"])) * (state[5] if state[5] > 0 else int(code[1:]))
        if array.get("numpy_array_alignment_bytes"):
            left += int.from_bytes(self._stream.read(1))
        while left > 0:
            if not (chunk := self._stream.read(min(left, _CHUNK))):
                raise EOFError
            left -= len(chunk)

    dispatch[pickle.BUILD[0]] = _build
    # As bytes, since a bytearray is allocated before its length is known to be true.
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]


class _Inflated(io.RawIOBase):
    """A bare zlib stream, for which the standard library has no file."""

    def __init__(self, raw: IO[bytes]) -> None:
        self._raw, self._inflater = raw, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._raw.read(1 << 16)
            if data := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed:
                raise EOFError
        return 0


_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x78": lambda raw: io.BufferedReader(_Inflated(raw)),
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x5d\x00": lzma.open,
}
