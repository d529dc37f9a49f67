"""Threads for requests, and the gate that bounds how many rows they have in flight."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager


class Workers:
    """Unlike a `ThreadPoolExecutor`'s, these threads do not hold up an exit after Ctrl-C."""

    def __init__(self, most: int) -> None:
        self._most, self._started = most, 0
        self._queue: queue.SimpleQueue[tuple[Callable[[], None], Future[None]] | None]
        self._queue = queue.SimpleQueue()

    def submit(self, work: Callable[[], None]) -> Future[None]:
        future: Future[None] = Future()
        self._queue.put((work, future))
        if self._started < self._most:
            self._started += 1
            threading.Thread(target=self._serve, name="tritonup-bulk", daemon=True).start()
        return future

    def close(self) -> None:
        for _ in range(self._started):
            self._queue.put(None)

    def _serve(self) -> None:
        while job := self._queue.get():
            work, future = job
            if future.set_running_or_notify_cancel():
                try:
                    work()
                except BaseException as error:
                    future.set_exception(error)
                else:
                    future.set_result(None)


class Gate:
    """A semaphore counted in rows. Whoever takes all of it is alone with the server."""

    def __init__(self, capacity: int) -> None:
        self.capacity = self._free = capacity
        self._turn = threading.Lock()  # Held while waiting, so small takers cannot starve a large.
        self._changed = threading.Condition()

    @contextmanager
    def taken(self, rows: int) -> Iterator[None]:
        with self._turn, self._changed:
            self._changed.wait_for(lambda: self._free >= rows)
            self._free -= rows
        try:
            yield
        finally:
            with self._changed:
                self._free += rows
                self._changed.notify()
