"""Runs on the host beside one run of Triton, and restarts it when a model's process has died.

It makes no inference and leaves the activity file alone, so the cost guard sees no use. Only a
restart gives back the dead model's memory, and ends its workers and its open streams.
"""

from __future__ import annotations

import fcntl
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tritonup import model_processes
else:
    import model_processes

_DEAD = Path("@{DEAD_MODELS}")
_REVIVALS = Path("@{REVIVALS}")
_HOUR = 3600
_LEAST_PAUSE_SECONDS = 10
_STUCK_SECONDS = 10
_SILENT_DEPLOYER_SECONDS = 90  # As in `undo.sh`.
_SILENT_TUNER_SECONDS = 600


class Watch:
    """What is known of one run of Triton."""

    def __init__(self, triton: int) -> None:
        self._triton, self._port = triton, int("@{HTTP_PORT}")
        self._started = self._sound_at = time.monotonic()
        self._load_seconds: float | None = None
        self._whole: model_processes.Processes | None = None
        self._said, self._ordered = "", False

    def look(self) -> None:
        found = model_processes.processes_of(self._triton)
        if found.ended and not self._answers() and self._stops_in_vain():
            _run("docker", "kill", "@{CONTAINER}")
        elif self._ordered:
            return
        elif trouble := self._trouble(found):
            self._ordered = self._restart(trouble)
        else:
            self._said = ""

    def _restart(self, trouble: str) -> bool:
        """Order a restart, unless it has to wait."""
        now = time.monotonic()
        recent = [when for when in _revivals() if now - when < _HOUR]
        # So that a model that keeps dying leaves the others most of the time to serve.
        load = self._load_seconds or 0
        pause = len(recent) * max(load, _LEAST_PAUSE_SECONDS)
        if now < self._started + load + pause:
            self._say(
                f"{trouble} Restarts for that in the last hour: {len(recent)}. The next comes "
                f"when Triton has served for {pause:.0f} s, or with `pulumi up`."
            )
            return False
        with Path("@{RUN}/lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if _being_changed():
                self._say(f"{trouble} Triton restarts when the update or tuning has ended.")
                return False
            # Not `restart`, which would overrule a stop that is under way.
            order = ["try-restart", "--no-block", "--job-mode=fail", "@{TRITON_UNIT}"]
            self._say(f"{trouble} Restarting Triton.")
            _run("systemctl", *order)
            _REVIVALS.write_text(" ".join(map(str, [*recent, now])))
        return True

    def _trouble(self, found: model_processes.Processes) -> str:
        now = time.monotonic()
        if self._load_seconds is None and self._answers():
            self._load_seconds = now - self._started
        if self._load_seconds is None:
            if not found.ended:
                self._sound_at = now
            # Triton waits for ever for a process that dies as it starts.
            stuck = now - self._sound_at > _STUCK_SECONDS
            return "A model's process died while it loaded." if stuck else ""
        if found == self._whole:
            return ""
        names = [link.name for link in Path("@{MODELS}/live").iterdir()]
        dead = model_processes.dead_models(self._triton, self._port, names)
        _mark(dead)
        self._whole = None if dead else found
        return f"A process behind {', '.join(dead)} has died." if dead else ""

    def _answers(self) -> bool:
        with suppress(OSError):
            return model_processes.ask(self._port, "/v2/health/ready") is not None
        return False

    def _stops_in_vain(self) -> bool:
        if self._load_seconds is None:
            return self._ordered  # While it loads, Triton heeds no signal.
        log = _run("bash", "-c", "docker logs --tail 100 @{CONTAINER} 2>&1")
        return model_processes.waits_for_the_dead(self._triton, log)

    def _say(self, words: str) -> None:
        if words != self._said:
            print(f"tritonup: {words}", flush=True)
        self._said = words


def _mark(dead: list[str]) -> None:
    """For the gateway and for `status.sh`."""
    for name in dead:
        (_DEAD / name).touch()
    for file in _DEAD.iterdir():
        if file.name not in dead:
            file.unlink()


def _revivals() -> list[float]:
    try:
        return [float(word) for word in _REVIVALS.read_text().split()]
    except (OSError, ValueError):
        return []


def _being_changed() -> bool:
    """Whether a deployment, the undoing of one, or `tritonup tune` is at work."""
    deployer = Path("@{DEPLOYER_FILE}")
    if _touched(deployer, _SILENT_DEPLOYER_SECONDS):
        sshd = deployer.read_text().split()[-1:]
        if sshd and Path("/proc", *sshd).is_dir():
            return True
    if Path("@{UNSETTLED}").exists() and _touched(Path("@{ACTIVITY_FILE}"), _SILENT_TUNER_SECONDS):
        return True
    return (
        _run("systemctl", "show", "--property=ActiveState", "--value", "@{UNDO_UNIT}") == "active"
    )


def _touched(file: Path, seconds: float) -> bool:
    return file.exists() and time.time() - file.stat().st_mtime < seconds


def _run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, timeout=60, check=True)
    return done.stdout.decode(errors="replace").strip()


def _triton() -> int | None:
    pid = int(_run("docker", "inspect", "--format={{.State.Pid}}", "@{CONTAINER}"))
    return model_processes.find_triton(pid)


def main() -> None:
    watch = None
    while True:
        time.sleep(1)
        # The container may not be there yet, and a busy Triton answers late.
        with suppress(OSError, subprocess.SubprocessError):
            if not watch and (triton := _triton()):
                watch = Watch(triton)
            if watch:
                watch.look()


if __name__ == "__main__":
    main()
