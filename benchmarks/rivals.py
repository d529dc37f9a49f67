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
from dataclasses import replace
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
# By Infinity's engine. BetterTransformer needs older libraries than its ONNX engine does.
_REQUIREMENTS = {"": "requirements.txt", "bettertransformer": "bettertransformer.txt"}
_REQUIREMENTS |= dict.fromkeys(("torch", "optimum"), "infinity.txt")


class Setting(NamedTuple):
    workers: int
    batch: int
    wait_ms: int = 0
    engine: str = ""
    decoders: int = 0
    """mosec's workers for a stage before the model, which decodes images."""

    def __str__(self) -> str:
        wait = f", wait {self.wait_ms} ms" * (self.wait_ms > 0)
        decoders = f", {self.decoders} decoders" * (self.decoders > 0)
        return f"{self.engine} {self.workers} x batch {self.batch}{wait}{decoders}".strip()


@functools.cache
def python(requirements: str) -> Path:
    wanted = (_PEERS / requirements).read_text().split()
    return ensure_environment(find_interpreter(note), wanted, note) / "bin" / "python3"


@functools.cache
def precision() -> str:
    """That of our engine's matrix products here, which every peer gets too."""
    with process("precision.py", {"workers": 1}, stdout=subprocess.PIPE, text=True) as child:
        return str(child.stdout.read().strip())


@contextmanager
def process(script: str, given: dict[str, Any], **options: Any) -> Iterator[Any]:
    """A peer's program, whose workers share the cores as our instances do.

    `given` may name the `python` to run it with.
    """
    limit_spinning()
    threads = max(1, len(os.sched_getaffinity(0)) // given["workers"])
    given = {"device": "cuda" if has_gpu() else "cpu", "fronts": LOADERS} | given
    program = given.get("python") or python(_REQUIREMENTS[given.get("engine", "")])
    with tempfile.TemporaryDirectory() as folder:
        env = {"PEER": json.dumps(given), "OMP_NUM_THREADS": str(threads), "TMPDIR": folder}
        env["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        env["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # Else mosec's forked workers get no GPU.
        child = subprocess.Popen(
            [program, _PEERS / script],
            env=os.environ | env,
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

    def __init__(self, child: Any, endpoint: Endpoint, choice: dict[str, Any]) -> None:
        """`choice` is what a request must say to get this setting."""
        self._child, self.endpoint, self.choice = child, endpoint, choice

    @contextmanager
    def awake(self) -> Iterator[Endpoint]:
        os.killpg(self._child.pid, signal.SIGCONT)
        try:
            yield self.endpoint
        finally:
            os.killpg(self._child.pid, signal.SIGSTOP)

    def asked(self, bodies: Sequence[Any]) -> "Rival":
        bodies = [body | self.choice for body in bodies]
        return Rival(self._child, replace(self.endpoint, bodies=bodies), self.choice)

    def load(self, seconds: float, clients: int = CLIENTS) -> Figure:
        with self.awake() as endpoint:
            return endpoint.load(seconds, clients)


@contextmanager
def rivals(
    server: str,
    model: Any,
    settings: Sequence[Setting],
    bodies: Sequence[Any] = (),
    path: str = "",
    **more: Any,
) -> Iterator[dict[Setting, Rival]]:
    """For `litserve` and `mosec`, `model` is what `load` in `peers/models.py` takes.

    For `infinity` it is a Hugging Face id, and `path` is the route. `more` goes to `process`.
    """
    found = {}
    with ExitStack() as stack:
        for workers in {one.workers for one in settings}:
            # Starting is slow, so one server runs all the settings with that many workers.
            own = [one for one in settings if one.workers == workers]
            port = free_ports()
            given = {"model": model, "workers": workers, "port": port, "settings": own} | more
            if server == "infinity":
                given |= {"engine": own[0].engine, "precision": precision()}
            child = stack.enter_context(_started(server, given))
            for one in own:
                route, choice = {
                    "litserve": ("/predict", {"batching": [one.batch, one.wait_ms]}),
                    "mosec": (f"/predict/{one.batch}/{one.wait_ms}", {}),
                    "infinity": (path, {"model": str(one.batch)}),
                }[server]
                outputs = {"httpUrl": f"http://127.0.0.1:{port}"}
                found[one] = Rival(child, Endpoint(outputs, route, ()), choice).asked(bodies)
                with found[one].awake() as endpoint:
                    endpoint.answers(2)
        yield found


@contextmanager
def _started(server: str, given: dict[str, Any]) -> Iterator[Any]:
    # Infinity listens only once its models are loaded.
    copies = given["workers"] * {"mosec": len(given["settings"]), "litserve": 1}.get(server, 0)
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(folder, "log").open("w") as log,
        process(f"on_{server}.py", given, stdout=log, stderr=log) as child,
    ):
        deadline = time.monotonic() + given.get("patience", _START_SECONDS)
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
