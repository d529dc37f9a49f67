"""The models' own Python, for the work that needs torch: the test process has none."""

import json
import subprocess
from pathlib import Path

from tritonclient.grpc import InferenceServerClient

from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.targets.local.runtime import ensure_runtime


def python_for(repository, models):
    """The interpreter of the cached environment that would serve these models."""
    return ensure_runtime(build_release(repository, models), silent).python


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


def reload_model(served, model):
    (served.log.parent / "live" / model / "1").touch()  # Triton reloads only what is newer.
    with InferenceServerClient(served.grpc_url) as client:
        client.load_model(model, client_timeout=300)
