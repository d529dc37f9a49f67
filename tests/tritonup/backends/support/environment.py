"""The models' own Python, for the work that needs torch: the test process has none."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from tritonclient.grpc import InferenceServerClient

from tests.support.triton import Served, free_ports, wait_for
from tritonup.local import ports
from tritonup.local.runtime import Runtime, prepare
from tritonup.progress import silent
from tritonup.repository import build_release


def python_for(repository, models, scratch):
    """The interpreter of the cached environment that would serve these models."""
    return prepare(scratch / "runtime", build_release(repository, models), silent).python


def run_script(python, script, *arguments, given=None):
    """Run a script of this folder with JSON on its input, and return the JSON that it prints."""
    done = subprocess.run(
        [python, Path(__file__).parent / script, *arguments],
        input=json.dumps(given),
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout or "null")


@contextmanager
def reloadable(served, model, scratch):
    """One of `served`'s models in a Triton with model control, as remote hosts run it."""
    runtime, port = Runtime((served.log.parent / "current").resolve()), free_ports()
    folder = shutil.copytree(runtime.models / model, scratch / "models" / model)
    server = Served(*ports.urls(port).values(), scratch / "triton.log", runtime.python)
    command = [runtime.executable, "--model-control-mode=explicit", f"--load-model={model}"]
    command += [f"--model-repository={folder.parent}", f"--backend-directory={runtime.backends}"]
    command += [f"--backend-config=shm-region-prefix-name=reloadable_{port}_"]
    for service, number in zip(("http", "grpc", "metrics"), ports.ports_from(port), strict=True):
        command += [f"--{service}-address={ports.ADDRESS}", f"--{service}-port={number}"]

    def reload():
        (folder / "1/touched").touch()  # Triton reloads only what has changed.
        with InferenceServerClient(server.grpc_url) as client:
            client.load_model(model, client_timeout=300)

    with server.log.open("wb") as log:
        triton = subprocess.Popen(
            command, env=runtime.process_env({}), stdout=log, stderr=log, start_new_session=True
        )
    try:
        wait_for(lambda: b"Started Metrics Service" in server.log.read_bytes(), seconds=300)
        yield server, reload
    finally:
        with suppress(ProcessLookupError):
            os.killpg(triton.pid, signal.SIGKILL)
        triton.wait()
        for region in Path("/dev/shm").glob(f"reloadable_{port}_*"):
            region.unlink()
