"""Turn Ctrl-C, `kill` and a closed terminal into one request to stop, which spares the deletion."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from tritonup.progress import OnProgress

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Stopped(BaseException):
    """Like `KeyboardInterrupt`, it passes through code that handles errors."""


class StopSignals:
    """The first signal raises `Stopped` in `interrupting` or at a `check`. No later one does."""

    def __init__(self) -> None:
        self.first: signal.Signals | None = None
        self._interrupts = False

    def listen(self, report: OnProgress) -> None:
        """For the rest of the process. A signal that `nohup` or a shell ignores stays ignored."""

        def receive(number: int, frame: object) -> None:
            if self.first is None:
                self.first = signal.Signals(number)
                report("Stopping. A server that the job has started is deleted first.")
                if self._interrupts:
                    raise Stopped
            elif number != signal.SIGHUP:  # A closed terminal sends two.
                report("Already stopping. The deletion goes on, since the server bills until then.")

        for number in _STOPPING:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, receive)

    def check(self) -> None:
        if self.first:
            raise Stopped

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """For work that can be dropped at any point."""
        try:
            self._interrupts = True
            self.check()
            yield
        finally:
            self._interrupts = False
