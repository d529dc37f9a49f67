"""Start a process that outlives its parent, and later find and end it with all that it started.

A pid proves nothing after a crash or a reboot. So the server carries its id in its environment,
its children inherit that, and only processes that show the id, or descend from one, are ended.
"""

import ipaddress
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tritonup.app.inside.orders import VARIABLE
from tritonup.errors import DeployError
from tritonup.model_processes import waits_for_the_dead

_MARK = "TRITONUP_SERVER_ID"
_KILL_SECONDS = 30
_LOG_END_BYTES = 1 << 14


def spawn(
    server_id: str,
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    log: Path,
    cwd: Path | None = None,
    append: bool = False,
) -> "subprocess.Popen[bytes]":
    """Run `command` in a session of its own, with its output in `log`."""
    with log.open("ab" if append else "wb") as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=cwd or log.parent,
            env={**env, _MARK: server_id},
            start_new_session=True,
        )


@contextmanager
def marking(server_id: str) -> Iterator[None]:
    """Count the programs that this process starts meanwhile among the server's."""
    os.environ[_MARK] = server_id
    try:
        yield
    finally:
        del os.environ[_MARK]


def processes(server_id: str) -> set[psutil.Process]:
    """The server's living processes, orphans included."""
    found = set()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).environ().get(_MARK) == server_id:
                found |= {process, *process.children(recursive=True)}
    return set(filter(_alive, found))


def leader(server_id: str) -> psutil.Process | None:
    """The `tritonserver` process itself, or an app's launcher, if it lives."""
    for process in processes(server_id):
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == process.pid and _leads(process):
                return process
    return None


def _leads(process: psutil.Process) -> bool:
    if process.name() == "tritonserver":
        return VARIABLE not in process.environ()
    return any(word.endswith("/.tritonup") for word in process.cmdline()[2:3])


def public_ports(server_id: str) -> list[str]:
    """Where the server's processes listen on another address than loopback."""
    found = set()
    for process in processes(server_id):
        with suppress(psutil.Error):
            for link in process.net_connections("tcp"):
                address = ipaddress.ip_address(link.laddr.ip.removeprefix("::ffff:"))
                if link.status == psutil.CONN_LISTEN and not address.is_loopback:
                    found.add(f"port {link.laddr.port} of {address}")
    return sorted(found)


def python_regions(server_id: str) -> set[Path]:
    """The shared memory that Python has made for the server's processes, under random names."""
    found = set()
    for process in processes(server_id):
        with suppress(psutil.Error):
            found |= {Path(file.path) for file in process.memory_maps()}
    return {path for path in found if path.match("/dev/shm/psm_*")}


def dead_children(pid: int) -> set[int]:
    """The children that have ended without that process noticing."""
    try:
        return {child.pid for child in psutil.Process(pid).children() if not _alive(child)}
    except psutil.Error:
        return set()


def stop(server_id: str, *, grace: float, log: Path | None = None) -> None:
    """Give Triton `grace` seconds to finish its requests, then kill whatever is left."""
    # Listed first, because a child that cleared its environment is known only by its parent.
    family = processes(server_id)
    if grace and (triton := leader(server_id)):
        with suppress(psutil.Error):
            triton.terminate()
        _wait([triton], grace, until=lambda: _waits_for_the_dead(triton.pid, log))
    deadline = time.monotonic() + _KILL_SECONDS
    while family := set(filter(_alive, family)) | processes(server_id):
        if time.monotonic() > deadline:
            pids = ", ".join(str(process.pid) for process in family)
            raise DeployError(f"Triton's processes {pids} survive SIGKILL. A reboot will end them.")
        for process in family:
            with suppress(psutil.Error):  # psutil refuses a pid that has been reused since.
                process.kill()
        _wait(family, 1)


def _waits_for_the_dead(triton: int, log: Path | None) -> bool:
    if log:
        with suppress(OSError), log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _LOG_END_BYTES))
            return waits_for_the_dead(triton, file.read().decode(errors="replace"))
    return False


def _wait(
    family: Iterable[psutil.Process], seconds: float, until: Callable[[], bool] = lambda: False
) -> None:
    deadline = time.monotonic() + seconds
    while any(map(_alive, family)) and time.monotonic() < deadline and not until():
        time.sleep(0.05)


def _alive(process: psutil.Process) -> bool:
    try:
        # A main thread is a zombie while the others, still exiting, hold the ports.
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    except psutil.Error:
        return False
