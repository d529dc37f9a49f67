"""Start Triton, and wait until its models have loaded."""

import os
import shlex
import subprocess
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tritonup.app import launcher
from tritonup.app.log import app_failure, too_slow
from tritonup.client import HttpClient
from tritonup.errors import DeployError
from tritonup.front.companion import Companion
from tritonup.progress import OnProgress
from tritonup.rollout.arguments import triton_command
from tritonup.rollout.asked import CACHE_OPTION
from tritonup.targets.local import ports, process
from tritonup.targets.local.runtime import Runtime
from tritonup.triton_log import failure_reason

_REPORT_SECONDS = 15


@dataclass(frozen=True)
class Launch:
    """How to start Triton."""

    port: int
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    load_seconds: float = field(default=1800, compare=False)
    secret_names: Collection[str] = field(default=(), compare=False)
    front: Companion | None = field(default=None, compare=False)

    @property
    def secrets(self) -> list[str]:
        """What no message may show. Models also inherit the shell's Hugging Face token."""
        return [*(self.env[name] for name in self.secret_names), os.environ.get("HF_TOKEN", "")]


def memory_prefix(server_id: str) -> str:
    """How the names of the server's regions in /dev/shm start."""
    return f"tritonup_{server_id}_"


def start(
    server_id: str,
    launch: Launch,
    *,
    runtime: Runtime,
    repository: Path,
    models: Iterable[str],
    log: Path,
    report: OnProgress,
    asked: Sequence[str] = (),
) -> None:
    """Run Triton in the folder that has `repository` and `log`. The caller ends one that fails."""
    ports.require_free(launch.port)
    if runtime.is_for_app:
        [name] = models
        _start_app(server_id, launch, runtime, repository / name, log, report)
        return
    backends = log.with_name("backends")
    backends.unlink(missing_ok=True)
    backends.symlink_to(runtime.backends)
    command = triton_command(
        _shell_safe(repository),
        executable=runtime.executable,
        backends=_shell_safe(backends),
        port=launch.port,
        address=ports.ADDRESS,
        asked=asked,
    )
    if any(option.startswith(CACHE_OPTION) for option in asked):
        command.append(f"--cache-directory={runtime.executable.parents[1] / 'caches'}")
    command.append(f"--backend-config=shm-region-prefix-name={memory_prefix(server_id)}")
    command += [f"--load-model={name}" for name in models]
    triton = _spawn(server_id, command, runtime.process_env(launch.env), log)

    def failure(what: str) -> DeployError:
        text = log.read_text(encoding="utf-8", errors="replace")
        return DeployError(f"{what}\n{failure_reason(text, hide=launch.secrets)}")

    started = reported = time.monotonic()
    dead: set[int] = set()
    with HttpClient(ports.urls(launch.port)["httpUrl"], timeout=5) as client:
        while triton.poll() is None:
            # The metrics port opens last, and Triton exits if it cannot.
            if b"Started Metrics Service" in log.read_bytes() and client.ready():
                return
            now = time.monotonic()
            if now - started > launch.load_seconds:
                raise failure(
                    f"The models did not load in {launch.load_seconds:.0f} s. If they need "
                    "longer, raise `loadTimeout`."
                )
            if now - reported > _REPORT_SECONDS:
                # Triton waits for ever for a model's process that died while starting.
                before, dead = dead, process.dead_children(triton.pid)
                if before & dead:
                    raise failure("A model's process crashed:")
                report(f"Still loading after {now - started:.0f} s; weights download only once")
                reported = now
            time.sleep(0.2)
    raise failure(f"Triton exited with status {triton.returncode} while it loaded the models:")


def _start_app(
    server_id: str, launch: Launch, runtime: Runtime, files: Path, log: Path, report: OnProgress
) -> None:
    command = launcher.command(
        runtime.python, files, address=ports.ADDRESS, port=launch.port, hide=launch.secret_names
    )
    command += [f"--work={log.with_name('work')}", f"--prefix={memory_prefix(server_id)}"]
    app = _spawn(server_id, command, runtime.process_env(launch.env), log)

    def failure(what: str) -> DeployError:
        return DeployError(f"{what}\n{app_failure(log.read_text('utf-8', 'replace'))}")

    started = reported = time.monotonic()
    while app.poll() is None:
        # A script that fails stops its Triton, which would wait 30 seconds for an open connection.
        with HttpClient(ports.urls(launch.port)["httpUrl"], timeout=5) as client:
            ready, now = client.ready(), time.monotonic()
        # The launcher moves Python's own sockets to loopback, and cannot move a library's.
        if (ready or now - reported > _REPORT_SECONDS) and (
            public := process.public_ports(server_id)
        ):
            raise DeployError(
                f"The app listens on {' and '.join(public)}, where others can reach it. "
                f"Have it use {ports.ADDRESS}, or deploy it to a host, in a container."
            )
        if ready:
            return
        if now - started > launch.load_seconds:
            raise failure(too_slow(launch.load_seconds))
        if now - reported > _REPORT_SECONDS:
            report(f"The app is still starting after {now - started:.0f} s")
            reported = now
        time.sleep(0.2)
    raise failure("The app did not start:")


def _spawn(
    server_id: str, command: list[str], env: Mapping[str, str], log: Path
) -> "subprocess.Popen[bytes]":
    try:
        return process.spawn(server_id, command, env=env, log=log)
    except OSError as error:
        raise DeployError(f"Could not start {command[0]}: {error.strerror}.") from None


def _shell_safe(path: Path) -> Path:
    # The Python backend hands these paths to a shell unquoted, and crashes on a traceback that is
    # not ASCII. They lie in Triton's working folder, which gives a way around that folder's name.
    return path if shlex.quote(str(path)) == str(path) else Path("/proc/self/cwd", path.name)
