"""Read a log that others keep open for appending, and free the part that has been read."""

from __future__ import annotations

import ctypes
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

CHUNK_BYTES = 1 << 20
_PUNCH_HOLE_AND_KEEP_SIZE = 3


@dataclass
class Log:
    path: str
    inode: int = 0
    offset: int = 0

    def read(self) -> bytes:
        """The next whole lines."""
        with suppress(OSError), self._open(os.O_RDONLY) as file:
            found = os.fstat(file)
            if found.st_ino != self.inode or found.st_size < self.offset:
                self.inode, self.offset = found.st_ino, 0
            # Past what was freed. At the file's end, this raises.
            self.offset = os.lseek(file, self.offset, os.SEEK_DATA)
            chunk = os.pread(file, CHUNK_BYTES, self.offset)
            whole = chunk[: chunk.rfind(b"\n") + 1]
            self.offset += len(whole) or (CHUNK_BYTES if len(chunk) == CHUNK_BYTES else 0)
            return whole.replace(b"\0", b"")
        return b""

    def free(self) -> None:
        """A hole needs no signal to the writers, and loses no line, as a rotation would."""
        with suppress(OSError), self._open(os.O_WRONLY) as file:
            if self.offset and os.fstat(file).st_ino == self.inode:
                span = ctypes.c_int64(0), ctypes.c_int64(self.offset)
                ctypes.CDLL(None).fallocate64(file, _PUNCH_HOLE_AND_KEEP_SIZE, *span)

    @contextmanager
    def _open(self, mode: int) -> Iterator[int]:
        """As root, in a folder that the front may write. So it must be a file of its own."""
        file = os.open(self.path, mode | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            found = os.fstat(file)
            if not stat.S_ISREG(found.st_mode) or found.st_nlink != 1:
                raise OSError
            yield file
        finally:
            os.close(file)
