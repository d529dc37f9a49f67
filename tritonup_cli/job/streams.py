"""Output that cannot stop a job: not a closed terminal, a broken pipe or a reader that stalls."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from queue import SimpleQueue
from typing import Any, TextIO

_Queue = SimpleQueue[tuple[int, bytes] | None]


@contextmanager
def harmless_streams() -> Iterator[None]:
    """A thread does the writing, and drops what cannot be written. Leaving waits for it."""
    queue: _Queue = SimpleQueue()  # A signal's handler may use this kind.
    writer = threading.Thread(target=_write_all, args=[queue], daemon=True)
    writer.start()
    out, err = (_through(queue, stream) for stream in (sys.stdout, sys.stderr))
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield
    finally:
        queue.put(None)
        writer.join()


class _Queued(io.RawIOBase):
    def __init__(self, descriptor: int, queue: _Queue) -> None:
        self._descriptor, self._queue = descriptor, queue

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self._queue.put((self._descriptor, bytes(content)))
        return len(content)

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


def _through(queue: _Queue, stream: TextIO | None) -> TextIO | None:
    """Python has no stream for a descriptor that was closed at its start."""
    if stream is None:
        return None
    raw: Any = _Queued(stream.fileno(), queue)
    return io.TextIOWrapper(raw, stream.encoding, "backslashreplace", write_through=True)


def _write_all(queue: _Queue) -> None:
    for descriptor, content in iter(queue.get, None):
        with suppress(OSError):
            while content:
                content = content[os.write(descriptor, content) :]
