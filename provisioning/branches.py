"""Do several things on a host at once. The first that fails ends the others."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, Self, TypeVar

from provisioning.remote import Remote
from tritonup.errors import DeployError

_Result = TypeVar("_Result")
_MOST = 16  # More than a deployment starts, since one branch may wait for another.


class Branches:
    """A `with` block that ends when all its branches have, and raises the first failure."""

    def __init__(self, trunk: Remote) -> None:
        self._trunk, self._pool = trunk, ThreadPoolExecutor(_MOST)
        self.remote = trunk.stoppable()
        """For the branches' commands. Those on the trunk run to their end, as apt's must."""
        self._started: list[Future[Any]] = []
        self._failure: BaseException | None = None
        self._lock = threading.Lock()

    def start(self, work: Callable[[], _Result]) -> Future[_Result]:
        """Begin a branch."""

        def watched() -> _Result:
            try:
                return work()
            except BaseException as error:
                self._fail(error)
                raise

        self._started.append(future := self._pool.submit(watched))
        return future

    def check(self) -> None:
        """Raise what ended the branches, if anything has."""
        if self._failure:
            raise self._failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        try:
            if not error:
                wait(self._started)
        except BaseException as interruption:
            error = interruption
        if error:
            self._fail(error)
        self._pool.shutdown()
        self.check()

    def _fail(self, error: BaseException) -> None:
        with self._lock:
            if self._failure:
                return
            self._failure = error
        with suppress(DeployError):  # Without the link, their commands fail as well.
            self._trunk.stop(self.remote)
