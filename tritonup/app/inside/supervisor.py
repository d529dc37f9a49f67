"""The first process: it runs the script, keeps secrets out of its log, and ends it in order."""

import argparse
import ctypes
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from tritonup.app.inside.orders import DRAIN_SECONDS, GATE, VARIABLE, Orders, say
from tritonup.model_processes import processes_of
from tritonup.ops.scrub import Scrubber

_LINKED_FROM = 16 << 20
_PARTING_SECONDS = 3
_PR_SET_PDEATHSIG = 1
_ABOUT_THE_GATE = (GATE, "failed to load all models")


def main(launcher: Path) -> int:
    """`launcher` is the folder that tritonup adds to the app's files."""
    parser = argparse.ArgumentParser(description="Serve the PyTriton script of this release.")
    parser.add_argument("--address", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="gRPC and metrics get the next two")
    parser.add_argument("--hide", action="append", default=[], metavar="VARIABLE")
    parser.add_argument("--work", type=Path, help="emptied, and given a copy of the app's files")
    parser.add_argument("--prefix", default="tritonup_", help="of its names in /tmp and /dev/shm")
    options = parser.parse_args()
    app = json.loads((launcher / "app.json").read_text(encoding="utf-8"))
    scrubber = Scrubber(os.environ.get(name, "") for name in (*options.hide, "HF_TOKEN"))
    with tempfile.TemporaryDirectory(prefix=options.prefix, dir="/tmp") as scratch:
        folder = (options.work or Path(scratch, "app")).resolve()
        shutil.rmtree(folder, ignore_errors=True)
        _copy(launcher.parent, folder)
        for empty in app["empty"]:
            (folder / empty).mkdir(parents=True, exist_ok=True)
        shutil.move(folder / launcher.name, Path(scratch, "hooks"))
        orders = Orders(options.address, options.port, str(folder), scratch)
        return _supervise(orders, app["script"], app["args"], scrubber)


def _copy(source: Path, destination: Path) -> None:
    """Scripts write beside themselves, and the release must stay as it was verified."""
    destination.mkdir(parents=True)
    for path in source.iterdir():
        if path.is_dir():
            _copy(path, destination / path.name)
        elif path.stat().st_size >= _LINKED_FROM:
            (destination / path.name).symlink_to(path)
        else:
            shutil.copy(path, destination / path.name)


def _supervise(orders: Orders, script: str, args: list[str], scrubber: Scrubber) -> int:
    asked_to_stop: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: asked_to_stop.append(number))
    search = [f"{orders.scratch}/hooks", *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {
        VARIABLE: orders.text(),
        "PYTHONPATH": os.pathsep.join(search),
        "PYTHONUNBUFFERED": "1",
        "PYTRITON_HOME": orders.scratch,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "PWD": orders.folder,
    }
    child = subprocess.Popen(
        [sys.executable, "-m", "tritonup.app.inside.script", script, *args],
        cwd=orders.scratch,
        env=os.environ | env,
        stdin=subprocess.PIPE,  # Never closed, so that a script can wait in `input()`.
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=lambda: ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    relay = threading.Thread(target=_relay, args=(child.stdout, scrubber), daemon=True)
    relay.start()

    def ended() -> bool:
        _reap(child)
        return child.returncode is not None

    def triton_ended() -> bool:
        return not Path("/proc", orders.pid_file.read_text()).exists()

    threading.Thread(target=_watch_models, args=(orders,), daemon=True).start()
    _wait(lambda: ended() or bool(asked_to_stop) or (orders.pid_file.exists() and triton_ended()))
    served = orders.pid_file.exists()
    if asked_to_stop and served:
        # Triton first: the script must still answer the requests in flight.
        with suppress(ProcessLookupError):
            os.kill(int(orders.pid_file.read_text()), signal.SIGTERM)
        _wait(lambda: ended() or triton_ended(), DRAIN_SECONDS + 1)
    if served:
        _wait(ended, _PARTING_SECONDS / 3)
    by_itself = ended()
    for number in (signal.SIGINT, signal.SIGKILL):
        if not ended():
            os.kill(child.pid, number)
            _wait(ended, _PARTING_SECONDS)
    relay.join(1)
    if asked_to_stop:
        return 0
    say(_epitaph(script, child.returncode if by_itself else None, served))
    return child.returncode if child.returncode and child.returncode > 0 else 1


def _watch_models(orders: Orders) -> None:
    """Triton would go on calling a model ready whose process has died, and fail each request."""
    _wait(orders.pid_file.exists)
    triton, before = int(orders.pid_file.read_text()), frozenset[int]()
    # Seen twice, since the process of a model that unloads is also dead for an instant.
    while not before & (ended := processes_of(triton).ended):
        before = ended
        time.sleep(1)
    say("The process through which Triton calls a model has died.")
    with suppress(ProcessLookupError):
        os.kill(triton, signal.SIGKILL)


def _epitaph(script: str, status: int | None, served: bool) -> str:
    if status is None:
        return f"Triton ended, so {script} was stopped."
    how = f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
    if served:
        return f"{script} {how}."
    advice = " It must call `triton.bind(...)`, and then `triton.serve()`." * (status == 0)
    return f"{script} {how} before it served.{advice}"


def _reap(child: "subprocess.Popen[bytes]") -> None:
    """Also the orphans, which a container gives to its first process."""
    with suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            if found[0] == child.pid:
                child.returncode = os.waitstatus_to_exitcode(found[1])


def _wait(condition: Callable[[], bool], seconds: float = float("inf")) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)


def _relay(output: IO[bytes], scrubber: Scrubber) -> None:
    for line in io.TextIOWrapper(output, encoding="utf-8", errors="replace"):
        if not any(words in line for words in _ABOUT_THE_GATE):
            with suppress(OSError):  # A full disk must not block the script on its next line.
                sys.stdout.buffer.write("\n".join([*scrubber.lines(line), ""]).encode())
                sys.stdout.buffer.flush()
