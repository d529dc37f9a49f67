"""The checks' measuring code, on real processes, with stand-ins for what only a GPU gives."""

import dataclasses
import os
import shutil
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from benchmarks.gpu import correctness, memory, repository
from benchmarks.gpu.checks import metrics
from benchmarks.gpu.checks.deployment import Deployment
from benchmarks.gpu.checks.table import attempt
from benchmarks.gpu.memory import MIB
from benchmarks.gpu.server import find_programs, serving
from tests.rig import prometheus
from tests.rig.rig import unavailable
from tests.support.triton import wait_for
from tests.tritonup.backends.gpu_checks.nvidia_smi import EACH, IDLE, TOTAL, UUID
from tests.tritonup.backends.gpu_checks.support import gpu_metrics, install_nvidia_smi
from tritonup import monitoring
from tritonup.ops.server import ServerAddress
from tritonup.repository import build_release

pytestmark = pytest.mark.integration


@pytest.fixture
def look(tmp_path, monkeypatch):
    """On the GPU are a model's process with a child, as vLLM has one, and a stranger's process."""
    mark, stub = f"{tmp_path}/holds", tmp_path / "triton_python_backend_stub"
    install_nvidia_smi(monkeypatch, tmp_path, mark)
    stub.symlink_to(shutil.which("sh"))
    (model := tmp_path / "models/vllm/1/model.py").parent.mkdir(parents=True)
    model.write_text('sh -c "echo; read line" "$1"; true')
    commands = [stub, model, mark], ["sh", "-c", "echo; read line", mark]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    processes = [subprocess.Popen(command, **pipes) for command in commands]
    for process in processes:
        process.stdout.readline()

    def look(view, card="0"):
        monkeypatch.setenv("SMI_VIEW", view)
        return memory.look(Deployment(*[None] * 7, python=correctness.run_python, card=card))

    yield look
    for process in processes:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def test_a_models_memory_is_that_of_its_process_and_its_children(look):
    host = look("host", UUID)
    assert host.by_model == {"vllm": 2 * EACH * MIB}
    assert host.card[1:] == (UUID, "580.105.08", TOTAL * MIB, (IDLE + 3 * EACH) * MIB)


@pytest.mark.parametrize("view", ["container", "hidden", "wsl", "mig"])
def test_what_nvidia_smi_does_not_tell_is_unknown_and_not_zero(look, view):
    host = look(view)
    assert host.by_model is None
    assert host.card.total == (None if view == "mig" else TOTAL * MIB)


@pytest.mark.parametrize(
    ("view", "card", "said"), [("broken", "0", "version mismatch"), ("host", "3", "No devices")]
)
def test_a_failure_of_nvidia_smi_is_passed_on(look, view, card, said):
    with pytest.raises(OSError, match=said):
        look(view, card)


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    """The real one, with the three tensor models."""
    folder, programs = tmp_path_factory.mktemp("triton"), find_programs(None, gpu=False)
    subprocess.run([programs.python, repository.NETWORKS, folder], check=True, timeout=600)
    others = {*repository.COMPARED, repository.WIDE_ENCODER, repository.WIDE_DECODER}
    others -= repository.TENSOR_FILES.keys()
    repository.write_repository(folder / "models", folder, without=others)
    release = build_release(folder / "models")
    with serving(release, programs, folder) as server:
        yield server, release, f"{folder}/staged/"


@pytest.fixture
def with_a_gpu(triton, tmp_path, monkeypatch):
    """Triton's own metrics, and after them the lines that it would have for the stand-in card."""
    server, release, staged = triton
    install_nvidia_smi(monkeypatch, tmp_path, staged)

    class Metrics(BaseHTTPRequestHandler):
        def do_GET(self):
            text = requests.get(server.metrics_url, timeout=30).text + gpu_metrics(used)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Metrics) as proxy:
        url = f"http://127.0.0.1:{proxy.server_port}/metrics"
        deployment = correctness.deployment_of(
            dataclasses.replace(server, metrics_url=url), release
        )
        deployment.config = lambda _: {"instance_group": [{"kind": "KIND_GPU"}]}
        used = memory.look(deployment).card.used // MIB
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield deployment, ServerAddress(server.http_url, server.grpc_url, url)
        proxy.shutdown()


@pytest.mark.exhaustive
@pytest.mark.parametrize(("view", "model"), [("host", "pytorch"), ("container", "onnxruntime")])
def test_tritons_models_are_measured_by_process_or_else_by_unloading(
    with_a_gpu, monkeypatch, view, model
):
    deployment, address = with_a_gpu
    monkeypatch.setenv("SMI_VIEW", view)
    assert memory.within_prediction(deployment, model)[1].startswith(f"{EACH} MiB used")
    ready = requests.get(f"{address.http_url}/v2/models/{model}/ready", timeout=30)
    assert ready.ok == (view == "host")


@pytest.mark.exhaustive
def test_a_triton_that_finds_no_gpu_passes_no_check_of_one(triton):
    server, release, _ = triton
    deployment = correctness.deployment_of(server, release)
    assert deployment.why_on_cpu("torch-export") == "Triton found no GPU for it"
    for check in (metrics.status_reads, metrics.dashboard_reads):
        assert check(deployment)[0] is False


@pytest.mark.exhaustive
def test_status_and_the_dashboard_read_the_gpus_metrics_as_prometheus_does(with_a_gpu, tmp_path):
    deployment, address = with_a_gpu
    for check in (metrics.status_reads, metrics.dashboard_reads):
        row = attempt(check.__name__, lambda check=check: check(deployment))
        assert row.passed, row
    if reason := unavailable():
        pytest.skip(reason)
    monitoring.write(tmp_path / "files", address, stack="gpu", guarded=False)
    queries = [target["expr"] for panel in metrics.panels() for target in panel["targets"]]
    with prometheus.running(tmp_path / "files/prometheus.yml", tmp_path) as real:
        wait_for(lambda: real.query("nv_gpu_utilization"))
        for query in queries:
            found = real.query(query.replace("$stack", "gpu"))
            expected = metrics.evaluate(query, deployment.metrics())
            assert {labels["gpu_uuid"]: value for labels, value in found} == expected != {}
