"""The life of one local server: deploy, look at, destroy."""

import json
import re
import shutil
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from tritonup import model_processes
from tritonup.client import HttpClient
from tritonup.errors import DeployError
from tritonup.paths import cache_dir, state_dir
from tritonup.progress import OnProgress, silent
from tritonup.repository import Release
from tritonup.rollout.arguments import DRAIN_SECONDS
from tritonup.rollout.asked import asked_options
from tritonup.rollout.changes import Changes, Manifest, from_rows, manifest_of, plan_update, to_rows
from tritonup.targets.local import ports, process
from tritonup.targets.local.front import LocalFront
from tritonup.targets.local.launch import Launch, memory_prefix, start
from tritonup.targets.local.model_store import LocalModelStore
from tritonup.targets.local.runtime import Runtime, ensure_runtime, has_gpu
from tritonup.triton_log import hidden

__all__ = ["Launch", "LocalServer"]

_LOCK_SECONDS = 1800


@dataclass(frozen=True)
class _Served:
    runtime: Runtime
    manifest: Manifest
    options: tuple[str, ...]
    """Those that the models ask for."""
    waived: tuple[str, ...]


class LocalServer:
    """The server that has this id, whether or not it runs."""

    def __init__(self, server_id: str) -> None:
        if not re.fullmatch(r"\w[\w.-]*", server_id):
            raise DeployError(f"`{server_id}` is not the id of a local server.")
        self.id = server_id
        self.folder = state_dir() / "local" / server_id
        self.log = self.folder / "triton.log"
        # Exists while Triton may serve something else than the proven release.
        self.unsettled = self.folder / "unsettled"
        self._record = self.folder / "proven.json"
        self._shelf = LocalModelStore(self.folder)
        self.front = LocalFront(server_id, self.folder, self._shelf.live)

    @property
    def runtime(self) -> Runtime:
        """What the last proven release runs on."""
        if not (proven := self._proven()):
            raise DeployError("The local server has served nothing yet. Run `pulumi up`.")
        return proven.runtime

    def deploy(
        self,
        release: Release,
        launch: Launch,
        report: OnProgress,
        *,
        previous: Launch | None = None,
        restart: bool = False,
    ) -> list[str]:
        """Serve and prove `release`. After a failure, what served under `previous` serves again.

        Returns the models that were asked.
        """
        with self._alone(report):
            return self._deploy(release, launch, report, previous, restart)

    def _deploy(
        self,
        release: Release,
        launch: Launch,
        report: OnProgress,
        previous: Launch | None,
        restart: bool,
    ) -> list[str]:
        # Slow to import, and a refresh needs neither.
        from tritonup.proof import prove
        from tritonup.rollout.swap import RolledBackError

        if not previous or not process.leader(self.id):
            self.stop()  # What a crash or an interrupted update left.
        running = previous and process.leader(self.id) and ports.ports_from(previous.port)
        fronts = self.front.held_ports()
        ports.require_free(launch.port, ours={*(running or ()), *fronts})
        if launch.front:
            ports.require_free_for_front(launch.port, ours={*(running or ()), *fronts})
        if release.gpu_models and not has_gpu():
            names = ", ".join(release.gpu_models)
            report(f"Notice: this computer has no NVIDIA GPU, so KIND_GPU runs on the CPU: {names}")
        options = asked_options(release)
        if not has_gpu():
            release = release.on_cpu()
        runtime = ensure_runtime(release, report)
        new = _Served(runtime, manifest_of(release), options, release.waived)
        old = self._proven() if previous else None
        healthy = previous is not None and self.healthy(previous.port)
        alike = old and (old.runtime, old.options) == (new.runtime, new.options)
        relaunch = restart or launch != previous or not alike
        plan = plan_update(
            old.manifest if old else {},
            new.manifest,
            altered=["launch"] if relaunch else [],
            fault="" if healthy else "it is down",
            app=bool(release.app),
        )
        self.folder.mkdir(mode=0o700, exist_ok=True)
        if not healthy:
            self.unsettled.touch()  # Stocking mends an edited file, which Triton may have read.
        self._shelf.stock(release)
        self.unsettled.touch()
        asked: list[str] = []

        def proof(only: Collection[str] | None = None) -> None:
            with HttpClient(ports.urls(launch.port)["httpUrl"]) as client:
                for answer in prove(client, release, only=only):
                    report(answer.verdict)
                    asked.append(answer.model)
            # Here, since the old models and the new are both loaded while aliases move.
            self.front.serve(launch, release, report)

        try:
            if old and not plan.restarts_because:
                self._swap(old, new, launch, proof, report)
            else:
                self._restart(new, launch, report)
                proof()
        except DeployError as error:
            outcome = (
                "" if isinstance(error, RolledBackError) else self._restore(old, previous, report)
            )
            self._settle(old)
            with suppress(DeployError):  # `status` tells of a front that does not come back.
                self.front.settle(previous if old else None)
            raise DeployError(hidden(f"{error}{outcome}", launch.secrets)) from None
        except BaseException:
            if not old:
                self.stop(drain=False)
                self.front.stop()
            raise
        self._settle(new, spare=old)
        self.front.settle(launch)
        return asked

    def healthy(self, port: int) -> bool:
        """Whether this server runs, and serves the proven release as that was written."""
        proven = self._proven()
        if not proven or self.unsettled.exists() or not process.leader(self.id):
            return False
        with HttpClient(ports.urls(port)["httpUrl"], timeout=20) as client:
            return all(
                self._shelf.intact(entry.key)
                and client.ready(None if proven.runtime.is_for_app else name)
                for name, entry in proven.manifest.items()
            ) and not self.dead_models(port)

    def dead_models(self, port: int) -> list[str]:
        """Those that have lost a process, which Triton goes on calling ready."""
        proven, triton = self._proven(), process.leader(self.id)
        if proven and triton and not proven.runtime.is_for_app:
            with suppress(OSError):
                return model_processes.dead_models(triton.pid, port, proven.manifest)
        return []

    def stop(self, *, drain: bool = True) -> None:
        """End the server and its children."""
        own = f"{memory_prefix(self.id)}*"
        scratch = list(Path("/tmp").glob(own))  # Only an app has one.
        regions = process.python_regions(self.id) if scratch else set()
        process.stop(self.id, grace=DRAIN_SECONDS + 5 if drain else 0, log=self.log)
        # A killed Triton leaves its shared memory allocated.
        for region in (*Path("/dev/shm").glob(own), *regions):
            region.unlink(missing_ok=True)
        for folder in (*scratch, self.folder / "work"):
            shutil.rmtree(folder, ignore_errors=True)

    def destroy(self) -> None:
        """End the server and remove its files. The cache stays."""
        with self._alone(silent):
            self.stop()
            self.front.stop()
            shutil.rmtree(self.folder, ignore_errors=True)

    def _alone(self, report: OnProgress) -> AbstractContextManager[object]:
        from filelock import FileLock, Timeout  # Slow to import.

        # The provider of a killed `pulumi` can still be at work, and Pulumi's lock is then gone.
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(cache_dir() / "servers" / f"{self.id}.lock")
        with suppress(Timeout):
            return lock.acquire(blocking=False)
        report("Waiting for an earlier `pulumi up` of this stack, which is still at work")
        try:
            return lock.acquire(timeout=_LOCK_SECONDS)
        except Timeout:
            raise DeployError(f"Another process holds {lock.lock_file}. End it.") from None

    def _swap(
        self,
        old: _Served,
        new: _Served,
        launch: Launch,
        proof: Callable[[Collection[str]], None],
        report: OnProgress,
    ) -> None:
        from tritonup.rollout.control import GrpcControl  # Slow to import.
        from tritonup.rollout.swap import swap

        loaded = Changes.between(old.manifest, new.manifest).loaded
        unproved = {*loaded, *set(old.waived).difference(new.waived)}
        address = ports.urls(launch.port)["grpcUrl"]
        with GrpcControl(address, load_seconds=launch.load_seconds) as control:
            swap(
                control,
                self._shelf,
                old.manifest,
                new.manifest,
                prove=lambda: proof(unproved),
                report=report,
            )

    def _restart(self, served: _Served, launch: Launch, report: OnProgress) -> None:
        self.stop()
        if self.front.held_ports().intersection(ports.ports_from(launch.port)):
            self.front.stop()  # `port` has moved by so little.
        report(f"Loading {', '.join(served.manifest)}")
        self._shelf.serve(served.manifest)
        start(
            self.id,
            launch,
            runtime=served.runtime,
            repository=self._shelf.live,
            models=served.manifest,
            log=self.log,
            report=report,
            asked=served.options,
        )

    def _restore(self, old: _Served | None, launch: Launch | None, report: OnProgress) -> str:
        self.stop(drain=False)
        failed = self.log.replace(self.folder / "failed.log") if self.log.exists() else None
        log = f"\nTriton's log: {failed}" if failed else ""
        if not old or not launch:
            return log
        report("Putting the previous release back")
        try:
            self._restart(old, launch, report)
        except DeployError as error:
            self.stop(drain=False)
            return f"{log}\nThe previous release did not start again either. {error}"
        return f"{log}\nThe previous release serves again."

    def _settle(self, served: _Served | None, spare: _Served | None = None) -> None:
        if served:
            record = {
                "runtime": str(served.runtime.folder),
                "models": to_rows(served.manifest),
                "options": served.options,
                "waived": served.waived,
            }
            pending = self._record.with_suffix(".new")
            pending.write_text(json.dumps(record))
            pending.replace(self._record)
        self._shelf.prune(*(one.manifest for one in (served, spare) if one))
        self.unsettled.unlink(missing_ok=True)

    def _proven(self) -> _Served | None:
        try:
            record = json.loads(self._record.read_text())
        except (OSError, ValueError):
            return None
        options, waived = (tuple(record.get(key, ())) for key in ("options", "waived"))
        runtime = Runtime(Path(record["runtime"]))
        return _Served(runtime, from_rows(record["models"]), options, waived)
