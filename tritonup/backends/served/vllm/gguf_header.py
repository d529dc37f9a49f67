"""Reads what a GGUF file says about itself, from a stream that need not seek.

`tritonup check` and the chat template use it too, so it needs only the standard library. The
`gguf` package's reader takes seconds over a vocabulary, and trusts the counts in a damaged file.
"""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ARCHITECTURES = ("gemma3", "llama", "qwen2", "qwen3")
"""Those that the portable engine builds. Mistral and SmolLM files say `llama`."""
MOST_BYTES = 64 * 2**20
_MOST_ENTRIES = 2**16
_CHUNK = 2**18
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LENGTH = struct.Struct("<Q")
# By a tensor's type, the weights in a block and the block's bytes.
BLOCKS = {
    0: (1, 4),
    1: (1, 2),
    30: (1, 2),  # F32, F16, BF16
    2: (32, 18),
    3: (32, 20),
    6: (32, 22),
    7: (32, 24),
    8: (32, 34),  # Q4_0 to Q8_0
    10: (256, 84),
    11: (256, 110),
    12: (256, 144),
    13: (256, 176),
    14: (256, 210),  # Qn_K
    16: (256, 66),
    17: (256, 74),
    18: (256, 98),
    19: (256, 50),
    20: (32, 18),  # IQn
    21: (256, 110),
    22: (256, 82),
    23: (256, 136),
    29: (256, 56),
    34: (256, 54),
    35: (256, 66),
    39: (32, 17),  # TQ1_0, TQ2_0, MXFP4
}
_AGAIN = "Copy or download it again."


class BadFile(ValueError):
    """`cause` is a sentence about "it", the file."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause} {fix}")
        self.cause, self.fix = cause, fix


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    """In NumPy's order, which is the reverse of the file's."""
    kind: int
    start: int
    """Counted from the start of the file."""

    @property
    def size(self) -> int:
        """Its bytes in the file; 0 for a type that is not known here."""
        weights, size = BLOCKS.get(self.kind, (1, 0))
        return math.prod(self.shape) // weights * size


@dataclass(frozen=True)
class Header:
    values: dict[str, Any]
    tensors: tuple[Tensor, ...]

    @property
    def architecture(self) -> str:
        return self.text("general.architecture")

    @property
    def parts(self) -> int:
        """The number of files among which the model is split."""
        return self.count("split.count") or 1

    @property
    def adds_bos(self) -> bool:
        """Whether each text starts with the BOS token. Older files leave it to the vocabulary."""
        kind, splitter = self.text("tokenizer.ggml.model"), self.text("tokenizer.ggml.pre")
        usual = kind == "llama" or splitter in ("llama-bpe", "llama3", "llama-v3", "tekken")
        return bool(self.values.get("tokenizer.ggml.add_bos_token", usual))

    @property
    def tokens(self) -> list[Any]:
        """The vocabulary, if it has one."""
        return tokens if isinstance(tokens := self.get("tokenizer.ggml.tokens"), list) else []

    @property
    def head_size(self) -> int:
        heads = self.count("{}.attention.head_count")
        width = self.count("{}.embedding_length") // heads if heads else 0
        return self.count("{}.attention.key_length") or width

    def text(self, key: str) -> str:
        """The value if it is a text. `{}` in a key stands for the architecture."""
        return value if isinstance(value := self.get(key), str) else ""

    def count(self, key: str) -> int:
        return value if type(value := self.get(key)) is int and 0 < value < 2**40 else 0

    def get(self, key: str, default: Any = None) -> Any:
        return self.values.get(key.format(self.architecture) if "{}" in key else key, default)

    def token(self, role: str) -> str | None:
        """The text of a special token, such as `eos`."""
        index = self.get(f"tokenizer.ggml.{role}_token_id")
        known = type(index) is int and 0 <= index < len(self.tokens)
        return str(self.tokens[index]) if known else None


def why_not_portable(headers: Sequence[Header]) -> str | None:
    """What keeps the portable engine from the model in these files, as a sentence."""
    first = headers[0]
    if first.architecture not in ARCHITECTURES:
        return (
            f"Its architecture is `{first.architecture[:40]}`, and the portable engine reads GGUF "
            f"files only of {', '.join(ARCHITECTURES)}."
        )
    if first.count("{}.expert_count") > 1:
        return "It is a mixture of experts, which the portable engine does not read from GGUF."
    if (scaling := first.text("{}.rope.scaling.type")) not in ("", "none", "linear", "yarn"):
        return f"The portable engine does not read its RoPE scaling, `{scaling[:40]}`, from GGUF."
    for tensor in (tensor for header in headers for tensor in header.tensors):
        if tensor.kind not in BLOCKS:
            return f"The portable engine cannot unpack its weights, of GGML type {tensor.kind}."
    return None


def read_file(path: Path) -> Header:
    """The header of a file that is as long as its header says."""
    with path.open("rb") as stream:
        header = read(stream.read)
    needed, size = max((t.start + t.size for t in header.tensors), default=0), path.stat().st_size
    if size < needed:
        raise BadFile(f"It is cut short: it has {size:,} of {needed:,} bytes.", _AGAIN)
    return header


def read(more: Callable[[int], bytes]) -> Header:
    """`more` gives up to that many further bytes of the file, and none at its end."""
    source = _Source(more)
    magic, version, tensors, entries = source.numbers("4sIQQ")
    if magic != b"GGUF":
        raise BadFile("It is not a GGUF file.", _AGAIN)
    if version not in (2, 3):
        form = "big-endian" if version in (2 << 24, 3 << 24) else f"of version {version}"
        raise BadFile(f"It is a GGUF file {form}.", "Use a little-endian one of version 2 or 3.")
    if max(tensors, entries) > _MOST_ENTRIES:
        raise _damaged(f"it lists {max(tensors, entries):,} entries")
    values = {source.text(): source.value(*source.numbers("I")) for _ in range(entries)}
    listed = [source.tensor() for _ in range(tensors)]
    alignment = values.get("general.alignment", 32)
    if type(alignment) is not int or alignment <= 0:
        raise _damaged("its alignment is no positive number")
    data = source.position + -source.position % alignment
    return Header(values, tuple(Tensor(t.name, t.shape, t.kind, data + t.start) for t in listed))


def _damaged(sign: str) -> BadFile:
    return BadFile(f"Its GGUF header is damaged: {sign}.", _AGAIN)


class _Source:
    def __init__(self, more: Callable[[int], bytes]) -> None:
        self._more, self._data = more, bytearray()
        self.position = 0

    def numbers(self, form: str) -> tuple[Any, ...]:
        return struct.unpack_from(f"<{form}", self._data, self._pass(struct.calcsize(f"<{form}")))

    def text(self) -> str:
        start = self._pass(_LENGTH.unpack_from(self._data, self._pass(8))[0])
        return self._data[start : self.position].decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind != _ARRAY:
            return self._values(kind, 1)[0]
        return self._values(*self.numbers("IQ"))

    def tensor(self) -> Tensor:
        name, (rank,) = self.text(), self.numbers("I")
        if rank > 4:
            raise _damaged(f"a tensor has {rank:,} dimensions")
        *dims, kind, start = self.numbers(f"{rank}QIQ")
        if math.prod(dims) >= 2**48 or (dims or [1])[0] % BLOCKS.get(kind, (1, 0))[0]:
            raise _damaged("a tensor's shape does not suit its type")
        return Tensor(name, tuple(reversed(dims)), kind, start)

    def _values(self, kind: int, count: int) -> list[Any]:
        if count > MOST_BYTES // 8:
            raise _damaged(f"a list has {count:,} items")
        if kind == _STRING:
            return [self.text() for _ in range(count)]
        if kind not in _NUMBERS:
            raise _damaged(f"a value has the type {kind}")
        return list(self.numbers(f"{count}{_NUMBERS[kind]}"))

    def _pass(self, size: int) -> int:
        """Make the next bytes available and step over them. Returns where they start."""
        start = self.position
        self.position = end = start + size
        if end > MOST_BYTES:
            raise _damaged(f"it runs past the limit of {MOST_BYTES // 2**20} MiB")
        while len(self._data) < end:
            if not (chunk := self._more(_CHUNK)):
                raise BadFile("It is cut short, inside its header.", _AGAIN)
            self._data += chunk
        return start
