"""Slow a site down, as a real one is slow."""

import threading
import time

_CHUNK = 1 << 16


class Throttle:
    """One rate, which all of a site's downloads share."""

    def __init__(self, bytes_per_second: float):
        self._rate, self._free_at, self._lock = bytes_per_second, 0.0, threading.Lock()

    def wait(self, size: int) -> None:
        with self._lock:
            # A tenth of a second's credit makes up for late wakings on a busy machine.
            self._free_at = until = max(self._free_at, time.monotonic() - 0.1) + size / self._rate
        time.sleep(max(0, until - time.monotonic()))


class Throttled:
    """A reply's stream."""

    def __init__(self, stream, throttle: Throttle):
        self._stream, self._throttle = stream, throttle

    def read(self, size: int) -> bytes:
        chunk = self._stream.read(min(size, _CHUNK))
        self._throttle.wait(len(chunk))
        return chunk

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
