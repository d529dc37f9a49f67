import shutil
import socket
import sys

import psutil
import pytest

from tests.support.triton import free_ports, serve, write_scale_model
from tritonup.client import HttpClient
from tritonup.client.values import to_tensors
from tritonup.errors import DeployError, InferenceError
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.targets.local import process
from tritonup.targets.local.server import Launch, LocalServer

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux."),
]


@pytest.fixture
def server(request):
    server = LocalServer(f"test-{free_ports()}")
    yield server
    server.destroy()


def edit_model(folder, old, new):
    code = folder / "1/model.py"
    assert old in code.read_text()
    code.write_text(code.read_text().replace(old, new))


@pytest.mark.parametrize(("offset", "role"), [(1, "gRPC"), (2, "metrics")])
def test_each_port_must_be_free(tmp_path, server, offset, role):
    write_scale_model(tmp_path)
    port = free_ports()
    taken = f"Port {port + offset}, for {role}, is taken by .* .pid {psutil.Process().pid}"
    with (
        socket.create_server(("127.0.0.1", port + offset)),
        pytest.raises(DeployError, match=taken),
    ):
        server.deploy(build_release(tmp_path), Launch(port), silent)


def test_a_load_that_hangs_is_ended_at_its_deadline(tmp_path, server):
    edit_model(write_scale_model(tmp_path), "self.factor =", "__import__('time').sleep(999); _ =")
    with pytest.raises(DeployError, match=r"did not load in 2 s.*loadTimeout"):
        server.deploy(build_release(tmp_path), Launch(free_ports(), load_seconds=2), silent)
    assert not process.processes(server.id)


def test_a_model_that_needs_realistic_input_is_proved_with_its_sample(tmp_path, server):
    folder = write_scale_model(tmp_path)
    edit_model(folder, "        return [", "        assert values[0][0] == 7\n        return [")
    with pytest.raises(DeployError, match=r"(?s)`scale` did not answer.*sample_request.json"):
        server.deploy(build_release(tmp_path), Launch(free_ports()), silent)
    assert not process.processes(server.id)

    (folder / "sample_request.json").write_text('{"inputs": {"x": 7}}')
    port = free_ports()
    server.deploy(build_release(tmp_path), Launch(port), silent)
    assert server.healthy(port)


def test_requirements_go_into_an_environment_that_equal_content_shares(tmp_path):
    first = write_scale_model(tmp_path / "one")
    edit_model(first, "import triton_", "import six\nimport triton_")
    (first / "requirements.txt").write_text("six\n")
    second = shutil.copytree(first, tmp_path / "two/scale")
    (second / "requirements.txt").write_bytes(b"\xef\xbb\xbf# needed\r\nsix\r\n")
    with serve(first.parent) as one, serve(second.parent) as two:
        assert one.python == two.python
        assert not one.python.is_relative_to(sys.prefix)


def test_a_requirement_that_cannot_be_installed_shows_pips_reason(tmp_path, server):
    (write_scale_model(tmp_path) / "requirements.txt").write_text("six==0.0.0.1\n")
    with pytest.raises(DeployError, match=r"(?s)install the models' requirements.*six==0.0.0.1"):
        server.deploy(build_release(tmp_path), Launch(free_ports()), silent)


def test_the_client_speaks_json_and_binary_to_each_version(tmp_path):
    write_scale_model(tmp_path, "my-model.2", factor=2)
    write_scale_model(
        tmp_path, "my-model.2", factor=3, version=2, config="version_policy { all {} }"
    )
    with serve(tmp_path) as served, HttpClient(served.http_url) as client:
        inputs = to_tensors(client.signature("my-model.2"), {"x": 5})
        assert client.infer("my-model.2", inputs)["y"].tolist() == [15]
        assert client.infer("my-model.2", inputs, version="1", binary=False)["y"].tolist() == [10]
        with pytest.raises(InferenceError, match="unknown model"):
            client.infer("my-model.2", inputs, version="3")


def test_an_older_version_that_is_served_must_answer_too(tmp_path, server):
    folder = write_scale_model(tmp_path)
    edit_model(folder, "        return [", "        1 / 0\n        return [")
    write_scale_model(tmp_path, version=2, config="version_policy { latest { num_versions: 2 } }")
    with pytest.raises(DeployError, match="Version 1 of `scale` did not answer"):
        server.deploy(build_release(tmp_path), Launch(free_ports()), silent)


def test_a_file_saved_after_it_was_hashed_is_not_served_under_the_old_name(tmp_path, server):
    write_scale_model(tmp_path, factor=2)
    release = build_release(tmp_path)
    write_scale_model(tmp_path, factor=3)
    with pytest.raises(DeployError, match=r"factor.txt changed during the update"):
        server.deploy(release, Launch(free_ports()), silent)
