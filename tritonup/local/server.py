"""The life of one local server: deploy, look at, destroy."""

import re
import secrets
import shlex
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tritonup.client import HttpClient
from tritonup.errors import DeployError
from tritonup.local import ports, process
from tritonup.local.runtime import Runtime, prepare
from tritonup.paths import state_dir
from tritonup.progress import Report
from tritonup.proof import prove
from tritonup.repository import Release
from tritonup.triton_log import failure_reason

_DRAIN_SECONDS = 30
_REPORT_SECONDS = 15


@dataclass(frozen=True)
class Launch:
    """How to start Triton."""

    port: int
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    load_seconds: float = 1800


class LocalServer:
    """The server that has this id, whether or not it runs."""

    def __init__(self, server_id: str) -> None:
        if not re.fullmatch(r"\w[\w.-]*", server_id):
            raise DeployError(f"`{server_id}` is not the id of a local server.")
        self.id = server_id
        self.folder = state_dir() / "local" / server_id
        self.log = self.folder / "triton.log"
        self._current = self.folder / "current"
        self._memory_prefix = f"tritonup_{server_id}_"

    @property
    def runtime(self) -> Runtime:
        """The last release that was proved."""
        return Runtime(self._current.resolve())

    def deploy(
        self, release: Release, launch: Launch, report: Report, *, previous: Launch | None = None
    ) -> None:
        """Serve and prove `release`. After a failure, only what ran before runs."""
        serving = previous if previous and process.leader(self.id) else None
        if not serving:
            self.stop()  # What a crash or an interrupted update left.
        ports.require_free(launch.port, ours=ports.ports_from(serving.port) if serving else ())
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        staged = self.folder / f"release-{release.id}-{secrets.token_hex(3)}"
        try:
            runtime = prepare(staged, release, report)
            self._switch(runtime, release, launch, report, serving)
            self._current.unlink(missing_ok=True)
            self._current.symlink_to(staged.name)
        finally:
            for folder in self.folder.glob("release-*"):
                if folder.resolve() != self._current.resolve():
                    shutil.rmtree(folder)

    def healthy(self, port: int) -> bool:
        """Whether this server runs and all its models are ready."""
        with HttpClient(ports.urls(port)["httpUrl"], timeout=20) as client:
            return process.leader(self.id) is not None and client.ready()

    def stop(self, *, drain: bool = True) -> None:
        """End the server and its children."""
        process.stop(self.id, grace=_DRAIN_SECONDS + 5 if drain else 0)
        # A killed Triton leaves its shared memory allocated.
        for region in Path("/dev/shm").glob(f"{self._memory_prefix}*"):
            region.unlink(missing_ok=True)

    def destroy(self) -> None:
        """End the server and remove its files. The cache stays."""
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _switch(
        self,
        runtime: Runtime,
        release: Release,
        launch: Launch,
        report: Report,
        serving: Launch | None,
    ) -> None:
        self.stop()
        try:
            report(f"Loading {', '.join(model.name for model in release.models)}")
            self._start(runtime, launch, report)
            with HttpClient(ports.urls(launch.port)["httpUrl"]) as client:
                for answer in prove(client, release):
                    report(f"{answer.model} answers")
        except BaseException as error:
            self.stop(drain=False)
            if not isinstance(error, DeployError):
                raise
            failed = self.log.replace(self.folder / "failed.log") if self.log.exists() else None
            log = f"\nTriton's log: {failed}" if failed else ""
            raise DeployError(f"{error}{log}{self._restore(serving, report)}") from None

    def _restore(self, serving: Launch | None, report: Report) -> str:
        if not serving or not self._current.exists():
            return ""
        report("Bringing the previous release back")
        try:
            self._start(self.runtime, serving, report)
        except DeployError as error:
            self.stop(drain=False)
            return f"\nThe previous release did not start again either. {error}"
        return "\nThe previous release serves again."

    def _start(self, runtime: Runtime, launch: Launch, report: Report) -> None:
        ports.require_free(launch.port)
        triton = process.spawn(
            self.id,
            self._command(runtime, launch.port),
            env=runtime.process_env(launch.env),
            log=self.log,
        )
        started = reported = time.monotonic()
        dead: set[int] = set()
        with HttpClient(ports.urls(launch.port)["httpUrl"], timeout=5) as client:
            while triton.poll() is None:
                # The metrics port opens last, and Triton exits if it cannot.
                if "Started Metrics Service" in self._log_text() and client.ready():
                    return
                now = time.monotonic()
                if now - started > launch.load_seconds:
                    raise DeployError(
                        f"The models did not load in {launch.load_seconds:.0f} s. If they need "
                        f"longer, raise `loadTimeout`.\n{self._reason(launch)}"
                    )
                if now - reported > _REPORT_SECONDS:
                    # Triton waits for ever for a model's process that died while starting.
                    before, dead = dead, process.dead_children(triton.pid)
                    if before & dead:
                        raise DeployError(f"A model's process crashed:\n{self._reason(launch)}")
                    report(f"Still loading after {now - started:.0f} s; weights download only once")
                    reported = now
                time.sleep(0.2)
        raise DeployError(
            f"Triton exited with status {triton.returncode} while it loaded the models:\n"
            f"{self._reason(launch)}"
        )

    def _command(self, runtime: Runtime, port: int) -> list[str]:
        # No model control: any local program, or a web page, could run code through its load API.
        command = [
            str(runtime.executable),
            f"--model-repository={self._shell_safe(runtime.models)}",
            f"--backend-directory={self._shell_safe(runtime.backends)}",
            "--model-control-mode=none",
            f"--exit-timeout-secs={_DRAIN_SECONDS}",
            f"--backend-config=shm-region-prefix-name={self._memory_prefix}",
        ]
        for service, number in zip(
            ("http", "grpc", "metrics"), ports.ports_from(port), strict=True
        ):
            command += [f"--{service}-address={ports.ADDRESS}", f"--{service}-port={number}"]
        return command

    def _shell_safe(self, path: Path) -> Path:
        # The Python backend hands these paths to a shell unquoted, and crashes on a traceback that
        # is not ASCII. Triton runs in `self.folder`, which gives a way around the path's name.
        if shlex.quote(str(path)) == str(path):
            return path
        return "/proc/self/cwd" / path.resolve().relative_to(self.folder.resolve())

    def _log_text(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace")

    def _reason(self, launch: Launch) -> str:
        return failure_reason(self._log_text(), hide=launch.env.values())
