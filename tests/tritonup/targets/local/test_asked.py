"""The features that only Triton's command line turns on, on the real Triton."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.load import ask
from tests.support.triton import free_ports, serve, write_scale_model
from tests.tritonup.app.support import REQUIREMENTS, write
from tests.tritonup.app.support import ask as ask_app
from tests.tritonup.check.support.build import X_TO_Y, python_model
from tests.tritonup.check.support.cases import CACHE, limited
from tritonup.app.release import build_app
from tritonup.app.source import AppSpec
from tritonup.client import HttpClient
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.targets.local import process
from tritonup.targets.local.server import Launch, LocalServer

pytestmark = pytest.mark.integration

SCRIPT = """\
import numpy as np
from pytriton.decorators import batch
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton

x, y = (Tensor(name=name, dtype=np.float32, shape=(1,)) for name in "xy")
with Triton() as triton:
    double = batch(lambda x: {"y": 2 * x})
    triton.bind("scale", double, [x], [y], config=ModelConfig(response_cache=True))
    triton.serve()
"""
ALONE = """\
import os, time
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        os.mkdir(os.environ["TURN"])  # Fails while another model is at work.
        time.sleep(0.3)
        os.rmdir(os.environ["TURN"])
        return [pb.InferenceResponse([pb.Tensor("y", np.ones(1, "f"))])]
"""


@pytest.fixture
def site():
    launch = Launch(free_ports(), load_seconds=300)
    server = LocalServer(f"test-{launch.port}")
    with HttpClient(f"http://127.0.0.1:{launch.port}") as client:
        yield server, launch, client
    server.stop(drain=False)
    server.destroy()


def hits(client):
    [stats] = client.get_json("/v2/models/scale/stats")["model_stats"]
    return stats["inference_stats"]["cache_hit"]["count"]


def test_a_repeated_request_is_answered_from_the_cache_until_its_model_changes(tmp_path, site):
    server, launch, client = site

    def deploy():
        client.close()  # A Triton that stops would wait for its connection.
        server.deploy(build_release(tmp_path), launch, silent, previous=launch)
        return process.leader(server.id).pid

    write_scale_model(tmp_path, config=CACHE)
    first = deploy()
    assert [ask(client, "scale") for _ in range(3)] == [2, 2, 2]
    assert hits(client) == 3  # The proof has asked the same.
    write_scale_model(tmp_path, "other")
    assert deploy() == first
    write_scale_model(tmp_path, config=CACHE, factor=5)
    deploy()
    assert ask(client, "scale") == 5


@pytest.mark.exhaustive
def test_a_script_that_asks_for_the_cache_gets_it(tmp_path, site):
    server, launch, client = site
    write(tmp_path, {"server.py": SCRIPT, "requirements.txt": REQUIREMENTS})
    server.deploy(build_app(AppSpec(tmp_path / "server.py", tmp_path)), launch, silent)
    assert [ask_app(client, x=4) for _ in range(3)] == [8, 8, 8]
    assert hits(client) == 2


@pytest.mark.exhaustive
def test_models_that_share_a_resource_take_turns(tmp_path):
    for name in "ab":
        files = python_model(name, X_TO_Y + limited("memory")) | {f"{name}/1/model.py": ALONE}
        write(tmp_path / "models", files)

    def one(name):
        with HttpClient(served.http_url) as client:
            return ask(client, name)

    with (
        serve(tmp_path / "models", env={"TURN": str(tmp_path / "turn")}) as served,
        ThreadPoolExecutor() as pool,
    ):
        assert list(pool.map(one, "abab")) == [1] * 4
