import os
import signal
import sys

import pytest

from tests.support.load import ask, write_pipeline
from tests.support.triton import free_ports, wait_for, write_scale_model
from tritonup import model_processes
from tritonup.client import HttpClient
from tritonup.errors import InferenceError
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.targets.local import ports, process
from tritonup.targets.local.server import Launch, LocalServer

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux."),
]


def test_one_dead_instance_is_enough_and_takes_its_ensemble_but_no_other_model(tmp_path):
    write_pipeline(tmp_path, 2, 3)
    write_scale_model(tmp_path, "first", config="instance_group { count: 2 kind: KIND_CPU }")
    server, port = LocalServer(f"test-{free_ports()}"), free_ports()
    try:
        server.deploy(build_release(tmp_path), Launch(port), silent)
        assert (server.dead_models(port), server.healthy(port)) == ([], True)
        triton = process.leader(server.id).pid
        living = model_processes.processes_of(triton).living
        os.kill(next(pid for pid, path in living.items() if "/first/" in path), signal.SIGKILL)
        wait_for(lambda: model_processes.processes_of(triton).ended)
        assert (server.dead_models(port), server.healthy(port)) == (["first", "pipeline"], False)

        # Once it has refused a request, Triton cannot unload the model.
        url = ports.urls(port)["httpUrl"]
        with HttpClient(url) as client, pytest.raises(InferenceError, match="not healthy"):
            for _ in range(100):
                ask(client, "first")
        server.stop()
        assert "successfully unloaded 'second'" in server.log.read_text()
        assert "Exit timeout expired" not in server.log.read_text()
    finally:
        server.stop(drain=False)
        server.destroy()
