"""Divides the CPU between a model's instances, which are separate processes."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch


class Cores:
    """With a thread each on every core, busy instances would only collide."""

    def __init__(self, instances: int) -> None:
        self.all = torch.get_num_threads()
        self.share = max(1, self.all // instances)

    @contextmanager
    def taken(self, *, lone: bool) -> Iterator[None]:
        """A lone request gets every core, if no other instance is at work."""
        threads = self.share
        # An instance at work holds a shared lock on this file.
        with Path(__file__).open("rb") as sign:
            with suppress(OSError):
                if lone:
                    fcntl.flock(sign, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    threads = self.all
            with suppress(OSError):
                fcntl.flock(sign, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if threads != torch.get_num_threads():  # Setting it drops oneDNN's compiled kernels.
                torch.set_num_threads(threads)
            yield
