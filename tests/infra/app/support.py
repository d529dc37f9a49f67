import base64
import math
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
import requests

from tests.rig.web import Reply, Server
from tests.tritonup.app.support import EXAMPLE, KEY, REQUIREMENTS
from tritonup.client import connect
from tritonup.progress import silent
from tritonup.targets.local.environment import ensure_environment
from tritonup.targets.local.interpreter import find_interpreter

GOOD_IN_V1, GOOD_IN_V2 = 0.88, 0.98
BROKEN = "import os\nraise RuntimeError('The registry refuses ' + os.environ['WANDB_API_KEY'])\n"


def add_example(project):
    return shutil.copytree(EXAMPLE, project.path / "app")


@contextmanager
def registry(address):
    """Yields the URL of weights that only the key opens."""
    login = f"Basic {base64.b64encode(f'api:{KEY}'.encode()).decode()}"

    def answer(request):
        known = request.headers.get("Authorization") == login
        return Reply(200, {"good": 4, "bad": -4}) if known else Reply(401)

    bound = socket.socket()
    bound.bind((address, 0))
    with closing(Server(bound, answer)):
        yield f"http://{address}:{bound.getsockname()[1]}/weights.json"


def positive(outputs, version=""):
    """What `predictor_a` makes of "good"."""
    with connect(outputs) as client:
        probs = client.infer("predictor_a", {"text": np.array([["good"]])}, version=version)
    return round(probs["probs"][0, 1].item(), 2)


def run_client(project, url):
    """The example's client, in the environment that the example has on `local`."""
    lines = [line for line in REQUIREMENTS.split() if line != "nvidia-pytriton"]
    lines.append("nvidia-pytriton==0.7.0")
    python = ensure_environment(find_interpreter(silent), lines, silent) / "bin/python"
    return project.run(python, "app/client.py", url).stdout.splitlines()


def every_row_is_answered(outputs, weight, **login):
    """Each row has its own number of "good", so an answer for another row would show."""

    def call(number):
        counts = [(number + row) % 5 - 2 for row in range(number % 3 + 1)]
        rows = [["good " * count + "bad " * -count + "day"] for count in counts]
        probs = client.infer("predictor_a", {"text": np.array(rows)})["probs"]
        wanted = [1 / (1 + math.exp(-weight * count)) for count in counts]
        assert probs.tolist() == [pytest.approx([1 - p, p], abs=1e-5) for p in wanted]

    with connect(outputs) as client, ThreadPoolExecutor(12) as pool:
        assert client.signature("predictor_a").max_batch_size == 4
        list(pool.map(call, range(180)))
    url = f"{outputs['httpUrl']}/v2/models/predictor_a/stats"
    [stats] = requests.get(url, timeout=30, **login).json()["model_stats"]
    assert stats["execution_count"] < stats["inference_stats"]["success"]["count"]
