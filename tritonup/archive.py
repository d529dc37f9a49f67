"""A `.tar.gz` that depends on content alone, written as a stream in constant memory."""

import hashlib
import io
import json
import struct
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tritonup.errors import RepositoryError
from tritonup.repository import Model
from tritonup.repository.files import ModelFile

_PLACEHOLDER = ".keep"
_BLOCK = 1 << 20
_PROBE = 4096
_GZIP_HEADER = bytes([0x1F, 0x8B, 8, 0, 0, 0, 0, 0, 0, 255])  # No name, time or system.
_RAW_DEFLATE = -zlib.MAX_WBITS


@dataclass(frozen=True)
class Archive:
    """Regular files only, each at its `path` from the archive's top."""

    files: tuple[ModelFile, ...]

    @classmethod
    def of_models(cls, models: Iterable[Model]) -> "Archive":
        """A Triton repository with no folder around it: `<model>/<version>/…`."""
        files: list[ModelFile] = []
        for model in models:
            used = {file.path.partition("/")[0] for file in model.files}
            # Not every unpacker keeps an empty folder, and Triton insists on an ensemble's.
            empty = [version for version in model.versions if str(version) not in used]
            placeholders = [ModelFile.of_bytes(f"{v}/{_PLACEHOLDER}", b"") for v in empty]
            files += [
                replace(file, path=f"{model.name}/{file.path}")
                for file in (*model.files, *placeholders)
            ]
        return cls(tuple(sorted(files, key=lambda file: file.path)))

    @cached_property
    def digest(self) -> str:
        """A hash of the content, known without writing the archive."""
        listing = [(file.path, file.sha256, file.executable) for file in self.files]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()

    @property
    def size(self) -> int:
        """The bytes of its files."""
        return sum(file.size for file in self.files)

    def open(self) -> io.BufferedReader:
        """The `.tar.gz`. Reading raises `RepositoryError` if a file changed since it was hashed."""
        return io.BufferedReader(_Stream(_gzip(_blocks(_tar(self.files)))))


def _tar(files: Iterable[ModelFile]) -> Iterator[bytes]:
    for file in files:
        header = tarfile.TarInfo(file.path)
        header.size, header.mode = file.size, 0o755 if file.executable else 0o644
        yield header.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
        yield from _content(file)
        yield bytes(-file.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _content(file: ModelFile) -> Iterator[bytes]:
    if isinstance(file.source, bytes):
        yield file.source
        return
    digest = hashlib.sha256()
    try:
        with file.source.open("rb") as stream:
            while chunk := stream.read(_BLOCK):
                digest.update(chunk)
                yield chunk
    except OSError as error:
        raise RepositoryError(f"Cannot read {file.source}: {error.strerror}.") from None
    if digest.hexdigest() != file.sha256:
        raise RepositoryError(f"{file.source} changed during the update. Run `pulumi up` again.")


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytearray]:
    block = bytearray()
    for chunk in chunks:
        block += chunk
        if len(block) >= _BLOCK:
            yield block
            block = bytearray()
    yield block


def _gzip(blocks: Iterable[bytearray]) -> Iterator[bytes]:
    """One gzip member, in which each block has a compression level of its own."""
    yield _GZIP_HEADER
    checksum = size = 0
    for block in blocks:
        checksum, size = zlib.crc32(block, checksum), size + len(block)
        deflate = zlib.compressobj(_level(block), wbits=_RAW_DEFLATE)
        yield deflate.compress(block) + deflate.flush(zlib.Z_SYNC_FLUSH)
    yield zlib.compressobj(wbits=_RAW_DEFLATE).flush()
    yield struct.pack("<II", checksum, size % 2**32)


def _level(block: bytearray) -> int:
    # Weights shrink by under a tenth, and finding that out in full is slower than uploading them.
    probe = block[len(block) // 2 :][:_PROBE]
    return 0 if len(zlib.compress(probe, 1)) > 0.85 * _PROBE else 1


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
