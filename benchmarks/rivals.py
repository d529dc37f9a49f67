"""Run the programs of `peers/`, in an environment of their own."""

import functools
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import requests

from benchmarks.endpoint import CLIENTS, LOADERS, Endpoint
from benchmarks.verdict import Figure, note
from tests.support.triton import free_ports
from tritonup.backends.served.config import limit_spinning
from tritonup.targets.local.environment import ensure_environment
from tritonup.targets.local.interpreter import find_interpreter
from tritonup.targets.local.runtime import has_gpu

_PEERS = Path(__file__).parent / "peers"
_START_SECONDS = 600


class Setting(NamedTuple):
    workers: int
    batch: int
    wait_ms: int = 0

    def __str__(self) -> str:
        return f"{self.workers} x batch {self.batch}" + f", wait {self.wait_ms} ms" * (
            self.wait_ms > 0
        )


@functools.cache
def python() -> Path:
    wanted = (_PEERS / "requirements.txt").read_text().split()
    return ensure_environment(find_interpreter(note), wanted, note) / "bin" / "python3"


@contextmanager
def process(script: str, given: dict[str, Any], **options: Any) -> Iterator[Any]:
    """A peer's program, whose workers share the cores as our instances do."""
    limit_spinning()
    threads = max(1, len(os.sched_getaffinity(0)) // given["workers"])
    given = given | {"device": "cuda" if has_gpu() else "cpu", "fronts": LOADERS}
    with tempfile.TemporaryDirectory() as folder:
        env = {"PEER": json.dumps(given), "OMP_NUM_THREADS": str(threads), "TMPDIR": folder}
        env["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # Else mosec's forked workers get no GPU.
        child = subprocess.Popen(
            [python(), _PEERS / script],
            env=os.environ | env | {"PYTHONDONTWRITEBYTECODE": "1"},
            cwd=folder,
            start_new_session=True,
            **options,
        )
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


class Rival:
    """A peer's server. It is frozen between its turns, since an idle LitServe keeps polling."""

    def __init__(self, child: Any, endpoint: Endpoint) -> None:
        self._child, self.endpoint = child, endpoint

    @contextmanager
    def awake(self) -> Iterator[Endpoint]:
        os.killpg(self._child.pid, signal.SIGCONT)
        try:
            yield self.endpoint
        finally:
            os.killpg(self._child.pid, signal.SIGSTOP)

    def load(self, seconds: float, clients: int = CLIENTS) -> Figure:
        with self.awake() as endpoint:
            return endpoint.load(seconds, clients)


@contextmanager
def rivals(
    server: str, model: str, settings: Sequence[Setting], bodies: Sequence[Any]
) -> Iterator[dict[Setting, Rival]]:
    """`server` is `litserve` or `mosec`, and `model` a name in `peers/models.py`."""
    found = {}
    with ExitStack() as stack:
        for workers in {one.workers for one in settings}:
            # Starting is slow, so one server runs all the settings with that many workers.
            own = [one for one in settings if one.workers == workers]
            port = free_ports()
            given = {"model": model, "workers": workers, "port": port, "settings": own}
            child = stack.enter_context(_started(server, given))
            for one in own:
                outputs, batching = (
                    {"httpUrl": f"http://127.0.0.1:{port}"},
                    [one.batch, one.wait_ms],
                )
                endpoint = (
                    Endpoint(
                        outputs, "/predict", [body | {"batching": batching} for body in bodies]
                    )
                    if server == "litserve"
                    else Endpoint(outputs, f"/predict/{one.batch}/{one.wait_ms}", bodies)
                )
                found[one] = Rival(child, endpoint)
                with found[one].awake():
                    endpoint.answers(2)
        yield found


@contextmanager
def _started(server: str, given: dict[str, Any]) -> Iterator[Any]:
    copies = given["workers"] * (len(given["settings"]) if server == "mosec" else 1)
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(folder, "log").open("w") as log,
        process(f"on_{server}.py", given, stdout=log, stderr=log) as child,
    ):
        deadline = time.monotonic() + _START_SECONDS
        said = Path(folder, "log").read_text
        while said().count("model loaded") < copies or not _listens(given["port"]):
            if child.poll() is not None or "Traceback" in said() or time.monotonic() > deadline:
                raise SystemExit(f"{server} did not start:\n{said()[-3000:]}")
            time.sleep(0.2)
        yield child


def _listens(port: int) -> bool:
    with suppress(requests.RequestException), requests.Session() as session:
        session.trust_env = False
        return session.get(f"http://127.0.0.1:{port}", timeout=5).ok
    return False
