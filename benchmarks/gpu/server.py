"""The real Triton around our backends, from the cache or from an unpacked kit."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.gpu.repository import REQUIREMENTS
from benchmarks.verdict import note
from tests.support.triton import free_ports
from tritonup import backends
from tritonup.repository import Release
from tritonup.rollout.arguments import TRITON_OPTIONS, triton_command
from tritonup.targets.local import environment, interpreter, wheel


@dataclass(frozen=True)
class Programs:
    python: Path
    library_dir: Path
    """That of `libpython`."""
    triton: Path
    """The wheel's `tritonserver` folder."""


@dataclass(frozen=True)
class Server:
    http_url: str
    grpc_url: str
    metrics_url: str
    log: Path


def find_programs(kit: Path | None, *, gpu: bool, more: Sequence[str] = ()) -> Programs:
    """Without a kit, this installs what the models need, and `more`."""
    if kit:
        if not (own := interpreter.inspect(sys.executable)):
            raise SystemExit("Triton needs this Python's libpython3.12.so.1.0. Install it.")
        triton = kit / "packages/pytriton/tritonserver"
        return Programs(Path(sys.executable), own.library_dir, triton)
    found = interpreter.find_interpreter(note)
    known = backends.PORTABLE.values()
    needed = [line for b in known for line in (b.gpu_requirements if gpu else b.requirements)]
    folder = environment.ensure_environment(found, [*REQUIREMENTS, *needed, *more], note)
    python = folder / "bin/python3"
    return Programs(
        python, found.library_dir, wheel.ensure_triton(found, note).executable.parents[1]
    )


@contextmanager
def serving(
    release: Release, programs: Programs, folder: Path, patience: float = 1800
) -> Iterator[Server]:
    """`patience` is the seconds that it may take to start."""
    release.stage(folder / "staged", link=True)
    for name in backends.PORTABLE.keys() & release.backends:
        backends.install(name, folder / "backends")
    (folder / "backends/python").symlink_to(programs.triton / "backends/python")
    port, log = free_ports(), folder / "triton.log"
    command = triton_command(
        folder / "staged",
        executable=programs.triton / "bin/tritonserver",
        backends=folder / "backends",
        port=port,
        address="127.0.0.1",
        drain_seconds=0,
        # A model that does not load then fails its own check, and no other.
        control=[*TRITON_OPTIONS, "--exit-on-error=false", "--load-model=*"],
    )
    command.append(f"--model-load-thread-count={len(os.sched_getaffinity(0))}")
    # Only this library: its neighbours would shadow the driver's, and those that torch brings.
    (folder / "lib").mkdir()
    for library in programs.library_dir.glob("libpython3*.so.1.0"):
        (folder / "lib" / library.name).symlink_to(library)
    first = {"PATH": programs.python.parent, "LD_LIBRARY_PATH": folder / "lib"}
    env = os.environ | {
        n: f"{each}:{os.environ.get(n, '')}".rstrip(":") for n, each in first.items()
    }
    with log.open("w") as out:
        triton = subprocess.Popen(command, env=env, stdout=out, stderr=out, start_new_session=True)
    try:
        deadline = time.monotonic() + patience
        while "Started Metrics Service" not in (said := log.read_text(errors="replace")):
            if triton.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"Triton did not start:\n{said[-3000:]}")
            time.sleep(0.2)
        http, metrics = (f"http://127.0.0.1:{number}" for number in (port, port + 2))
        for line in (line for line in said.splitlines() if "UNAVAILABLE" in line):
            note(" ".join(line.split())[:600])
        yield Server(http, f"127.0.0.1:{port + 1}", f"{metrics}/metrics", log)
    finally:
        triton.terminate()  # So that it frees its shared memory.
        with suppress(subprocess.TimeoutExpired):
            triton.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(triton.pid, signal.SIGKILL)
