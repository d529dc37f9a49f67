"""Divides the CPU between a model's instances, which are separate processes."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from ..config import Config, own_threads


class Cores:
    """With a thread each on every core, busy instances would only collide."""

    def __init__(self, config: Config, sign: Path) -> None:
        """An instance at work holds a shared lock on the file `sign`."""
        self._all: int = torch.get_num_threads()
        self.share = own_threads(config, self._all)
        self._sign = sign.open("rb")
        self._lone = False

    @contextmanager
    def at_work(self, *, lone: bool) -> Iterator[None]:
        self._lone = lone
        try:
            yield
        finally:
            with suppress(OSError):
                fcntl.flock(self._sign, fcntl.LOCK_UN)

    def take(self) -> None:
        """A lone request gets every core, for as long as no other instance is at work."""
        threads = self.share
        with suppress(OSError):
            if self._lone:
                fcntl.flock(self._sign, fcntl.LOCK_EX | fcntl.LOCK_NB)
                threads = self._all
        with suppress(OSError):
            fcntl.flock(self._sign, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if threads != torch.get_num_threads():  # Setting it drops oneDNN's compiled kernels.
            torch.set_num_threads(threads)

    def close(self) -> None:
        self._sign.close()
