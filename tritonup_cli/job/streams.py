"""Output that cannot stop a job: not a closed terminal, a broken pipe or a reader that stalls."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from queue import SimpleQueue
from typing import TextIO, cast

_Queue = SimpleQueue[tuple[int, bytes] | None]


@contextmanager
def harmless_streams() -> Iterator[None]:
    """A thread does the writing, and drops what cannot be written. Leaving waits for it."""
    queue: _Queue = SimpleQueue()  # A signal's handler may use this kind.
    writer = threading.Thread(target=_write_all, args=[queue], daemon=True)
    writer.start()
    out, err = (cast(TextIO, _Queued(stream, queue)) for stream in (sys.stdout, sys.stderr))
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield
    finally:
        queue.put(None)
        writer.join()


class _Queued(io.TextIOBase):
    def __init__(self, stream: TextIO | None, queue: _Queue) -> None:
        """Python has no stream for a descriptor that was closed at its start."""
        self._stream, self._queue = stream, queue

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._stream.encoding if self._stream else "utf-8"

    def write(self, text: str) -> int:
        content = str.encode(text, self.encoding, "backslashreplace")
        if self._stream:
            self._queue.put((self._stream.fileno(), content))
        return len(text)

    def isatty(self) -> bool:
        return bool(self._stream and self._stream.isatty())


def _write_all(queue: _Queue) -> None:
    for descriptor, content in iter(queue.get, None):
        with suppress(OSError):
            while content:
                content = content[os.write(descriptor, content) :]
