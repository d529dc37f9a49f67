"""Removes what a rig leaves on the machine, even after its owner was killed.

A rig holds a numbered slot, by a file lock. Its subnet, link, namespace, cgroups and folder are all
named for that number, so whoever gets the lock next can clean up, and can hit nothing else.
Run as a program, this file waits until the owner's end of a pipe closes, and then cleans.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

LOCKS = Path("/run/tritonup-rig")
DISKS = Path("/var/tmp/tritonup-rig")


def name_of(number: int) -> str:
    return f"tritonup-rig{number}"  # At most 15 characters: it also names a link.


def cgroups_of(name: str) -> list[Path]:
    """The cgroup in each hierarchy in which systemd tracks processes."""
    top = Path("/sys/fs/cgroup")
    if (top / "cgroup.controllers").exists():
        return [top / name]
    return [top / kind / name for kind in ("unified", "systemd") if (top / kind).is_dir()]


def inside(cgroup: Path, command: list) -> list:
    """A command line that runs `command` in this cgroup."""
    cgroup.mkdir(parents=True, exist_ok=True)
    return ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup, *command]


def end_cgroups(cgroups: list[Path]) -> None:
    """Kill every process in these cgroups, and remove them."""
    deadline = time.monotonic() + 120
    while left := [Path(f) for top in cgroups for f, _, _ in os.walk(top, topdown=False)]:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{left[0]} still has processes")
        for cgroup in reversed(left):
            with contextlib.suppress(OSError):
                for pid in map(int, (cgroup / "cgroup.procs").read_text().split()):
                    if pid > 0:
                        with contextlib.suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
        for cgroup in left:
            with contextlib.suppress(OSError):
                cgroup.rmdir()


def clean(number: int) -> None:
    name = name_of(number)
    end_cgroups(cgroups_of(name))
    for command in ("ip link del", "ip netns del", "nft delete table inet"):
        subprocess.run([*command.split(), name], capture_output=True, timeout=60)  # It may be gone.
    shutil.rmtree(DISKS / name, ignore_errors=True)


def _lock(number):
    file = (LOCKS / f"{number}.lock").open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


class Slot:
    """A free number, watched by a janitor process until `release`."""

    def __init__(self):
        LOCKS.mkdir(mode=0o700, exist_ok=True)
        DISKS.mkdir(mode=0o700, exist_ok=True)
        for folder in DISKS.iterdir():  # Left when a janitor was killed along with its owner.
            number = int(folder.name.removeprefix("tritonup-rig"))
            if lock := _lock(number):
                with lock:
                    clean(number)
        self.number, lock = next((n, held) for n in range(250) if (held := _lock(n)))
        self.name = name_of(self.number)
        self.folder = DISKS / self.name
        if self.folder.exists():
            clean(self.number)
        with lock:  # The janitor's copy holds the slot from here on.
            self._janitor = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, str(self.number)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        self.folder.mkdir()

    @contextlib.contextmanager
    def adopting(self):
        """Every process that this one starts meanwhile ends with the block, or with the slot."""
        top = cgroups_of(self.name)[0]
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        home = top.parent / next(line[4:] for line in lines if line.startswith("0::/"))
        (top / "adopted").mkdir(parents=True)
        (top / "adopted/cgroup.procs").write_text(str(os.getpid()))
        try:
            yield
        finally:
            (home / "cgroup.procs").write_text(str(os.getpid()))
            end_cgroups([top / "adopted"])

    def release(self) -> None:
        self._janitor.stdin.close()
        if self._janitor.wait(timeout=180):
            raise RuntimeError(f"{self.name} could not be cleaned up")


if __name__ == "__main__":
    sys.stdin.read()
    clean(int(sys.argv[1]))
