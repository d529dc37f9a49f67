"""Run work in a process of its own, so that a crash or a hang there costs nothing else."""

import multiprocessing
import signal
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

Item = TypeVar("Item")
GRACE_SECONDS = 8
_LOOK_SECONDS = 1
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class CutOff(Exception):
    """The work did not come to its end."""


def unwind_on_signals() -> None:
    """So that no server is left behind. A second signal does not stop the cleaning up."""

    def interrupt(*_: Any) -> None:
        for ending in _ENDINGS:
            signal.signal(ending, lambda *_: None)
        raise KeyboardInterrupt

    for ending in _ENDINGS:
        signal.signal(ending, interrupt)


def run(work: Callable[[], Iterable[Item]], seconds: float) -> Iterator[Item]:
    """What `work` yields, as it comes. Raises `CutOff`."""
    if seconds <= 0:
        raise CutOff("no time was left for it; raise --seconds")
    deadline = time.monotonic() + seconds
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_send, args=(work, theirs))
    child.start()
    theirs.close()
    started: set[Any] = set()
    try:
        while (left := deadline - time.monotonic()) > 0:
            # Noted as it goes, since they cannot be found once it has crashed.
            started |= _descendants(child)
            if not ours.poll(min(left, _LOOK_SECONDS)):
                continue
            kind, item = ours.recv()
            if kind == "end":
                return
            if kind == "failure":
                raise CutOff(item)
            yield item
        raise CutOff(f"it was stopped after {seconds:.0f} s; raise --seconds")
    except EOFError:
        child.join()
        raise CutOff(f"its process ended with status {child.exitcode}") from None
    finally:
        _end(child, started | _descendants(child))


def explain(error: BaseException) -> str:
    """Our own refusals are whole sentences. Any other error comes with its place."""
    if isinstance(error, SystemExit):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    place = "".join(f" ({Path(frame.filename).name}:{frame.lineno})" for frame in frames)
    return f"{type(error).__name__}: {error}{place}"


def _send(work: Callable[[], Iterable[Any]], pipe: Connection) -> None:
    unwind_on_signals()
    with suppress(KeyboardInterrupt):
        try:
            for item in work():
                pipe.send(("item", item))
            last = ("end", None)
        except (Exception, SystemExit) as error:
            last = ("failure", explain(error))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        pipe.send(last)


def _descendants(child: Any) -> set[Any]:
    import psutil  # Not before the kit is unpacked.

    with suppress(psutil.Error):
        return set(psutil.Process(child.pid).children(recursive=True) if child.is_alive() else ())
    return set()


def _end(child: Any, started: set[Any]) -> None:
    import psutil

    child.terminate()
    child.join(GRACE_SECONDS)
    for process in (child, *started):
        with suppress(psutil.Error):
            process.kill()
    child.join()
