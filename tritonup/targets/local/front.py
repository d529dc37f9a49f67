"""The OpenAI front of a local server: a process of its own, which outlives Triton's restarts."""

import hashlib
import json
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests

from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.front import companion
from tritonup.front.proof import prove_front
from tritonup.http_session import Session
from tritonup.openai import shipping
from tritonup.progress import OnProgress
from tritonup.repository import Release
from tritonup.targets.local import ports, process
from tritonup.targets.local.launch import Launch
from tritonup.targets.local.runtime import inherited_env

_START_SECONDS = 120


class LocalFront:
    """Each version runs from a copy of its files, which an upgrade of tritonup leaves alone."""

    def __init__(self, server_id: str, folder: Path, repository: Path) -> None:
        self._id, self._repository = f"{server_id}/openai", repository
        self._versions, self._settings = folder / "openai", folder / "openai.json"
        self.log = folder / "openai.log"

    def listening(self, port: int) -> psutil.Process | None:
        """The process that takes new connections beside a Triton at `port`, if it is ours."""
        url = f"http://{ports.ADDRESS}:{ports.front_port(port)}/health"
        if ours := process.processes(self._id):
            with (
                suppress(requests.RequestException, ValueError, LookupError, TypeError),
                Session(url, None, None) as session,
            ):
                pid = session.get(url, timeout=20).json()["pid"]
                return next((one for one in ours if one.pid == pid), None)
        return None

    def held_ports(self) -> set[int]:
        return {port for one in process.processes(self._id) for port in _ports_of(one)}

    def serve(self, launch: Launch, release: Release, report: OnProgress) -> None:
        """Start and prove the front of `launch`, beside any other. A failure changes nothing."""
        if launch.front:
            with self._trial(launch, launch.front):
                report(prove_front(ports.base_url(launch.port), launch.front, release))

    def settle(self, launch: Launch | None) -> None:
        """Leave only the front of `launch`. The others finish their requests first."""
        if not (launch and launch.front):
            self.stop()
            shutil.rmtree(self._versions, ignore_errors=True)
            return
        self._configure(launch.front.settings())
        self._retire(self._running(launch) or self._start(launch))
        for version in self._versions.iterdir():
            if version.name != _name(launch):  # A front has read its files when it listens.
                shutil.rmtree(version, ignore_errors=True)

    def stop(self) -> None:
        process.stop(self._id, grace=0)

    @contextmanager
    def _trial(self, launch: Launch, front: companion.Companion) -> Iterator[None]:
        before = self._settings.read_text() if self._settings.exists() else "{}"
        started = None
        try:
            self._configure(front.settings())
            started = None if self._running(launch) else self._start(launch)
            yield
        except BaseException:
            if started:
                with suppress(psutil.Error):
                    started.terminate()
                while self.listening(launch.port) == started:
                    time.sleep(0.05)
            self._configure(before)
            raise

    def _retire(self, kept: psutil.Process | None, *, port: int | None = None) -> None:
        """All others, or those at `port`, where an interrupted update may have left two."""
        for one in process.processes(self._id) - {kept}:
            if port is None or port in _ports_of(one):
                with suppress(psutil.Error):
                    one.terminate()

    def _configure(self, text: str) -> None:
        from tritonup.openai.settings import RECHECK_SECONDS  # Slow, and a refresh needs none.

        if not self._settings.exists() or self._settings.read_text() != text:
            (pending := self._settings.with_name("openai.new")).write_text(text)
            pending.replace(self._settings)
            if process.processes(self._id):  # Before a model that an alias has left is unloaded.
                time.sleep(RECHECK_SECONDS)

    def _running(self, launch: Launch) -> psutil.Process | None:
        with suppress(psutil.Error):
            if (found := self.listening(launch.port)) and Path(found.cwd()).name == _name(launch):
                return found
        return None

    def _start(self, launch: Launch) -> psutil.Process:
        ports.require_free_for_front(launch.port, ours=self.held_ports())
        if serving := self.listening(launch.port):
            self._retire(serving, port=ports.front_port(launch.port))
        elif ports.front_port(launch.port) in self.held_ports():
            self.stop()  # It hangs.
        folder = self._versions / _name(launch)
        for path, content in shipping.files().items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        arguments = companion.arguments(
            triton_port=launch.port + 1,
            port=ports.front_port(launch.port),
            repository=str(self._repository),
            settings=str(self._settings),
        )
        # It has no key, and any web page can send a request to loopback.
        command = [sys.executable, *arguments, "--no-web-pages"]
        env = companion.own_variables(inherited_env() | dict(launch.env))
        child = process.spawn(self._id, command, env=env, log=self.log, cwd=folder, append=True)
        deadline = time.monotonic() + _START_SECONDS
        while child.poll() is None and time.monotonic() < deadline:
            if (found := self.listening(launch.port)) and found.pid == child.pid:
                return found
            time.sleep(0.2)
        child.kill()
        said = tail(self.log.read_text("utf-8", "replace"))
        raise DeployError(
            f"The OpenAI front did not start:\n{said}\nTo do without it, set `openai` to false."
        )


def _ports_of(front: psutil.Process) -> set[int]:
    with suppress(psutil.Error):
        links = front.net_connections("tcp")
        return {link.laddr.port for link in links if link.status == psutil.CONN_LISTEN}
    return set()


def _name(launch: Launch) -> str:
    """Of the version: all that a running front cannot change."""
    env = sorted(companion.own_variables(launch.env).items())
    facts = [launch.front and launch.front.code, sys.executable, launch.port, env]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
