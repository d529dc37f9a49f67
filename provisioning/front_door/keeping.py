"""The keeper's process on the door: its loop, and its `World`."""

import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import requests

from provisioning import layout
from provisioning.connection import Access, connect
from provisioning.front_door import counts, paths, relay, stored
from provisioning.front_door.notice import Notice
from provisioning.front_door.stored import DoorKeys
from tritonup import commands
from tritonup.errors import TritonupError
from tritonup.guard import notify, usage
from tritonup.http_session import Session
from tritonup.wake.keeper import Keeper
from tritonup.wake.rentals import Rentals, rentals_for
from tritonup.wake.state import DoorState, Gpu, Phase
from tritonup.wake.terms import Terms
from tritonup.wake.world import News, Order

_TICK_SECONDS = 0.2
_ANSWER_SECONDS = 5
_PACKAGES, _UPDATE_SECONDS = Path("/var/lib/dpkg/status"), 60


class Door:
    def __init__(self) -> None:
        self.reload()
        self._job: subprocess.Popen[str] | None = None
        self._news: queue.SimpleQueue[News] = queue.SimpleQueue()
        self._pointed_at: tuple[DoorKeys, str] | None = None
        bell = Path(paths.BELL)
        bell.touch(0o600)
        shutil.chown(bell, paths.DOOR_USER)
        self._rung = bell.stat().st_mtime_ns

    def reload(self) -> None:
        self.terms, self.keys = stored.load(Terms, paths.TERMS), stored.load(DoorKeys, paths.KEYS)
        self._rentals = rentals_for(self.terms)
        self._session = Session("", self.keys.api_key, self.keys.authority.certificate)

    def rentals(self) -> Rentals:
        return self._rentals

    def orders(self) -> Sequence[Order]:
        return [stored.load(Order, path) for path in sorted(Path(paths.ORDERS).glob("*.json"))]

    def asked(self) -> bool:
        before, self._rung = self._rung, Path(paths.BELL).stat().st_mtime_ns
        return before != self._rung

    def busy(self) -> bool:
        return usage.connected_from(layout.KEY_SOURCES)

    def answers(self, gpu: Gpu) -> bool:
        return self._get(gpu, 0, "/v2/health/live") is not None

    def open(self, gpu: Gpu) -> None:
        if self._pointed_at != (self.keys, gpu.id):
            relay.point_at(self.keys, gpu.address)
            self._pointed_at = (self.keys, gpu.id)
        stored.replace_file(paths.OPEN, gpu.address.encode(), mode=0o644)

    def shut(self) -> None:
        Path(paths.OPEN).unlink(missing_ok=True)

    def keep_active(self, gpu: Gpu) -> None:
        access = Access(gpu.address, private_key=self.keys.login_key, host_keys=(gpu.host_key,))
        with suppress(TritonupError), connect(access, timeout=_ANSWER_SECONDS) as remote:
            remote.run(f"touch {layout.ACTIVITY_FILE}", doing="note the activity", timeout=10)

    def collect(self, gpu: Gpu) -> None:
        if (metrics := self._get(gpu, 2, "/metrics/usage")) is None:
            return
        with suppress(OSError, ValueError, KeyError):
            kept, now = Path(paths.COUNTED), counts.read(metrics)
            before = json.loads(kept.read_bytes()).get(gpu.id, {}) if kept.exists() else {}
            if now != before:
                with Path(layout.FRONT_USAGE_LOG).open("a", encoding="utf-8") as log:
                    log.write(counts.log_lines(before, now))
                stored.replace_file(kept, json.dumps({gpu.id: now}).encode())

    def start_job(self, version: str, gpu: Gpu | None, *, prove: bool) -> None:
        """With the code that brought the release, so that an upgrade changes no wake unproven."""
        code = Path(paths.CODE, Path(paths.RELEASES, version, "code").read_text())
        command = [str(code / "python"), "-E", "-s", "-Xutf8", "-mprovisioning.front_door.waking"]
        command += [
            version,
            "prove" if prove else "serve",
            stored.dumps(gpu).decode() if gpu else "",
        ]
        self._job = subprocess.Popen(
            command, cwd=code, stdout=subprocess.PIPE, encoding="utf-8", start_new_session=True
        )
        self._news = queue.SimpleQueue()
        listening = (self._job, self._job.stdout, self._news)
        threading.Thread(target=_listen, args=listening, daemon=True).start()

    def news(self) -> Sequence[News]:
        return [self._news.get() for _ in range(self._news.qsize())]

    def end_job(self) -> None:
        if self._job and self._job.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._job.pid, signal.SIGKILL)
            self._job.wait()

    def tell(self, text: str) -> bool:
        print(text)
        url = self.terms.notify_url
        return not url or notify.send(url, f"{self.terms.identity}: {text}")

    def _get(self, gpu: Gpu, port_offset: int, path: str) -> str | None:
        url = f"https://{gpu.address}:{paths.GPU_PORT + port_offset}{path}"
        with suppress(requests.RequestException):
            answer = self._session.get(url, timeout=_ANSWER_SECONDS)
            return answer.text if answer.ok else None
        return None


def _listen(job: subprocess.Popen[str], lines: IO[str], news: queue.SimpleQueue[News]) -> None:
    with lines:
        for line in lines:
            news.put(stored.loads(News, line))
    # This counts only if the job has not given an end of its own.
    died = f"The wake ended with status {job.wait()}. `tritonup logs --source door` says why."
    news.put(News("failed", died))


class _Files:
    """Keeps what others read in step with the state, and writes only what has changed."""

    def __init__(self, state: DoorState) -> None:
        self._written: dict[str, bytes] = {}
        self._release, self._logged = "", state.steps[-1][0] if state.steps else 0

    def update(self, state: DoorState, terms: Terms) -> None:
        for number, line in state.steps:
            if number > self._logged:
                print(line)
                self._logged = number
        notice = Notice(state.phase, state.pause, terms.hold_seconds)
        self._write(paths.NOTICE, stored.dumps(notice), 0o644)
        self._write(paths.STATE, stored.dumps(state), 0o600)
        for order in state.answers:
            Path(paths.ORDERS, f"{order}.json").unlink(missing_ok=True)
        if state.release != self._release:
            answers = Path(paths.RELEASES, state.release, "answers.json").read_bytes()
            self._write(paths.ANSWERS, answers, 0o644)
            self._release = state.release

    def _write(self, path: str, content: bytes, mode: int) -> None:
        if self._written.get(path) != content:
            stored.replace_file(path, content, mode=mode)
            self._written[path] = content


def main() -> None:
    for folder in (paths.PUBLIC, Path(layout.FRONT_USAGE_LOG).parent):
        Path(folder).mkdir(exist_ok=True)
    saved, started = Path(paths.STATE), time.time()
    state = stored.load(DoorState, saved) if saved.exists() else DoorState(since=started)
    agreed, door, files = _agreed(), Door(), _Files(state)
    keeper = Keeper(state, door.terms, door)
    relay.point_at(door.keys, state.gpu.address if state.gpu else None)
    while True:
        if agreed != (agreed := _agreed()):
            door.reload()
            keeper.agree(door.terms)
        keeper.tick(time.time())
        try:
            files.update(state, door.terms)
        except OSError as error:  # A full disk must not keep it from deleting a GPU.
            print(f"Cannot save the state: {error}", file=sys.stderr)
        if state.phase == Phase.ASLEEP and _were_updated(started) and not door.busy():
            restart = ["systemctl", "restart", "--no-block", layout.GATEWAY_UNIT, *paths.UNITS]
            commands.run(restart, doing="restart the door's services", timeout=60)
            started = time.time()
        time.sleep(_TICK_SECONDS)


def _were_updated(since: float) -> bool:
    """The host's packages. Ubuntu would restart the services at once, under held requests."""
    return since < _PACKAGES.stat().st_mtime < time.time() - _UPDATE_SECONDS


def _agreed() -> list[int]:
    return [Path(path).stat().st_mtime_ns for path in (paths.TERMS, paths.KEYS)]


if __name__ == "__main__":
    main()
