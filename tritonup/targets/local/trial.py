"""Run a release once on a Triton of its own, beside any stack's, and learn how each model does."""

import os
import random
import secrets
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil

from tritonup.client import HttpClient
from tritonup.errors import DeployError
from tritonup.paths import state_dir
from tritonup.progress import OnProgress
from tritonup.proof import Failure, ProofError, prove
from tritonup.repository import Release
from tritonup.rollout.asked import asked_options
from tritonup.rollout.changes import manifest_of
from tritonup.rollout.control import GrpcControl, NoVerdictError
from tritonup.targets.local import ports, process
from tritonup.targets.local.launch import Launch, start
from tritonup.targets.local.model_store import LocalModelStore
from tritonup.targets.local.runtime import Runtime, ensure_runtime, has_gpu
from tritonup.targets.local.server import LocalServer
from tritonup.trial import InstallError, Trial
from tritonup.triton_log import failure_reason, hidden

_PORTS = range(20_000, 32_000)  # Far from a stack's usual ones, and below the kernel's own.
_CRASH_SECONDS = 3


def try_out(
    release: Release,
    env: Mapping[str, str],
    *,
    secret_names: Collection[str],
    load_seconds: float,
    report: OnProgress,
) -> Trial:
    """Load each model and send its sample. One model's failure does not stop the others."""
    # A stack that serves here could need the GPU memory that the trial would take.
    trial = Trial(has_gpu=has_gpu() and not _another_triton_runs())
    if not trial.has_gpu:
        release, env = release.on_cpu(), {**env, "CUDA_VISIBLE_DEVICES": ""}
    with _throwaway_server() as server:
        try:
            with process.marking(server.id):
                runtime = ensure_runtime(release, report)
        except DeployError as error:
            raise (
                InstallError(str(error)) if "models' requirements" in str(error) else error
            ) from None
        launch = Launch(_free_ports(), env, load_seconds, secret_names)
        run = _Run(server, release, runtime, launch, report, trial)
        run.run()
        if trial.failures and server.log.exists():
            log = (run.earlier_logs + server.log.read_bytes()).decode(errors="replace")
            trial.log = state_dir() / "check.log"
            trial.log.touch(mode=0o600)
            trial.log.write_text(hidden(log, launch.secrets), encoding="utf-8")
    return trial


class _Run:
    def __init__(
        self,
        server: LocalServer,
        release: Release,
        runtime: Runtime,
        launch: Launch,
        report: OnProgress,
        trial: Trial,
    ) -> None:
        self._server, self._release, self._runtime = server, release, runtime
        self._launch, self._report, self._trial = launch, report, trial
        self._store, self._urls = LocalModelStore(server.folder), ports.urls(launch.port)
        self.earlier_logs = b""
        """Those of the Tritons that a model has brought down."""

    def run(self) -> None:
        release, trial = self._release, self._trial
        self._store.stock(release)
        self._store.serve(manifest_of(release))
        if release.app:
            [app] = release.models
            try:
                self._report(f"Starting {release.app.name}")
                self._start([app.name])
                self._ask(release)
            except DeployError as error:
                self._fail(Failure(app.name, str(error), ""))
            return
        self._start([])
        for model in release.models:
            if not self._calls_a_failure(model.name):
                self._load(model.name)
        # Code can call a model that comes later, and that has failed since.
        trial.loaded = [name for name in trial.loaded if not self._calls_a_failure(name)]
        chosen = tuple(model.name for model in release.entry_points)
        self._ask(replace(release, models=tuple(release[n] for n in trial.loaded), selected=chosen))

    def _calls_a_failure(self, name: str) -> bool:
        parts = self._release.with_parts([name])
        return any(failure.model in parts for failure in self._trial.failures)

    def _start(self, models: list[str]) -> None:
        start(
            self._server.id,
            self._launch,
            runtime=self._runtime,
            repository=self._store.live,
            models=models,
            log=self._server.log,
            report=self._report,
            asked=asked_options(self._release),
        )

    def _load(self, name: str) -> None:
        self._report(f"Loading {name}")
        log, seconds = self._server.log, self._launch.load_seconds
        before = log.stat().st_size
        with GrpcControl(self._urls["grpcUrl"], load_seconds=seconds) as control:
            pool = ThreadPoolExecutor(1)
            loading = pool.submit(control.load, name)
            pool.shutdown(wait=False)  # The load ends at the latest when Triton is stopped.
            crashed = self._crashes_during(loading)
            error = None if crashed else loading.exception()
        if not (crashed or error):
            self._trial.loaded.append(name)
            return
        # The answer often says only that the load failed.
        reason = failure_reason(log.read_bytes()[before:].decode(errors="replace"))
        is_lost = crashed or isinstance(error, NoVerdictError)
        what = "Its process crashed:" if crashed else error if is_lost else "It did not load:"
        self._fail(Failure(name, f"{what}\n{reason}", ""))
        if is_lost:
            self._server.stop(drain=False)
            self.earlier_logs += log.read_bytes()
            self._start(self._trial.loaded)

    def _crashes_during(self, loading: "Future[None]") -> bool:
        """Triton waits for ever for a model's process that died while starting."""
        triton, dead = process.leader(self._server.id), set[int]()
        while not wait([loading], timeout=_CRASH_SECONDS).done:
            before, dead = dead, process.dead_children(triton.pid) if triton else set()
            if before & dead:
                return True
        return False

    def _ask(self, release: Release) -> None:
        self._report("Sending the samples")
        with HttpClient(self._urls["httpUrl"]) as client:
            try:
                answers = prove(client, release)
            except ProofError as error:
                answers, self._trial.unasked = list(error.answers), list(error.unasked)
                for failure in error.failures:
                    self._fail(failure)
        self._trial.answered = [answer.model for answer in answers if not answer.waived]
        self._trial.empty = [answer.model for answer in answers if answer.is_empty]
        if release.app:
            self._trial.loaded = [answer.model for answer in answers]

    def _fail(self, failure: Failure) -> None:
        cause, [first, *_] = hidden(failure.cause, self._launch.secrets), self._release.models
        copies = {self._server.folder / "work": first.folder}
        for live in (self._store.live, Path("/proc/self/cwd/live")):
            copies |= {live / model.name: model.folder for model in self._release.models}
        for copy, original in copies.items():
            cause = cause.replace(f"{copy}/", f"{original}/")
        self._trial.failures.append(replace(failure, cause=cause))


@contextmanager
def _throwaway_server() -> Iterator[LocalServer]:
    """It is removed however this process ends: a shell waits for that, and then sweeps."""
    server = LocalServer(f"check-{secrets.token_hex(6)}")
    sweep = [sys.executable, "-m", __name__, server.id]
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; exec "$@"', "sh", *sweep],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=os.sep,
        start_new_session=True,
    ) as sweeper:
        try:
            server.folder.mkdir(mode=0o700, parents=True)
            yield server
        finally:
            _remove(server)
            sweeper.kill()


def _remove(server: LocalServer) -> None:
    server.stop(drain=False)
    shutil.rmtree(server.folder, ignore_errors=True)


def _another_triton_runs() -> bool:
    return any(one.info["name"] == "tritonserver" for one in psutil.process_iter(["name"]))


def _free_ports() -> int:
    *others, last = random.SystemRandom().sample(_PORTS, 100)
    for port in others:
        with suppress(DeployError):
            ports.require_free(port)
            return port
    return last  # Starting Triton says what holds it.


if __name__ == "__main__":
    _remove(LocalServer(sys.argv[1]))
