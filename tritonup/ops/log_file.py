"""The end of a log file, and what is added to it, across restarts of its writer."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tritonup.errors import TritonupError

_BLOCK = 1 << 16
_POLL_SECONDS = 0.2
# A restart writes the same file again, and its first lines hold the time.
_HEAD_BYTES = 1024


def log_lines(path: Path, *, lines: int, follow: bool) -> Iterator[str]:
    """With `follow` only whole lines, since half a secret would not be recognised."""
    try:
        with path.open("rb") as file:
            head, offset = file.read(_HEAD_BYTES), _start_of_last(file, lines)
    except OSError as error:
        raise TritonupError(
            f"Cannot read {path}: {error.strerror}. `pulumi up` starts the server on this computer."
        ) from None
    while True:
        try:
            file = path.open("rb")
        except FileNotFoundError:  # A failed start moves it away.
            head, offset = b"", 0
        else:
            with file:
                known, head = head, file.read(_HEAD_BYTES)
                if not head.startswith(known) or file.seek(0, os.SEEK_END) < offset:
                    offset = 0
                file.seek(offset)
                for line in file:
                    if follow and not line.endswith(b"\n"):
                        break
                    offset += len(line)
                    yield line.decode(errors="replace")
        if not follow:
            return
        time.sleep(_POLL_SECONDS)


def _start_of_last(file: BinaryIO, lines: int) -> int:
    size = file.seek(0, os.SEEK_END)
    # The line end that closes the file starts no line.
    end, wanted = (size - 1, lines) if lines else (size, 1)
    while end > 0:
        start = file.seek(max(0, end - _BLOCK))
        block = file.read(end - start)
        position = len(block)
        while (position := block.rfind(b"\n", 0, position)) >= 0:
            if not (wanted := wanted - 1):
                return start + position + 1
        end = start
    return 0
