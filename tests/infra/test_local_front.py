"""The OpenAI front of the local target."""

import json
import secrets
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from tests.support.front import ALIAS, Caller, write_embedder
from tests.support.project import Project
from tests.support.triton import free_ports, wait_for
from tritonup.errors import DeployError
from tritonup.front.companion import Companion
from tritonup.openai import shipping
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.targets.local import ports, process
from tritonup.targets.local.server import Launch, LocalServer

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux."),
]


class Served:
    """Below Pulumi, which would take most of an update's time."""

    def __init__(self, models):
        self.models, self.server = models, LocalServer(f"test-{secrets.token_hex(6)}")
        self.launch, self.port = None, free_ports()
        self.caller = Caller(ports.base_url(self.port))

    def deploy(self, model, code="first", **more):
        launch = replace(Launch(self.port, front=Companion({ALIAS: model}, code)), **more)
        self.server.deploy(
            build_release(self.models, [model]), launch, silent, previous=self.launch
        )
        self.launch = launch

    def pids(self):
        return process.leader(self.server.id).pid, self.server.front.listening(self.port).pid


@pytest.fixture
def served(tmp_path):
    write_embedder(tmp_path, "old", 1)
    made = Served(tmp_path)
    try:
        made.deploy("old")
        yield made
    finally:
        made.server.destroy()


def test_an_update_and_an_upgrade_of_the_front_drop_no_request(served):
    triton, front = served.pids()
    with served.caller.under_load() as traffic, ThreadPoolExecutor(1) as pool:
        write_embedder(served.models, "new", 2)
        served.deploy("new")  # The alias moves to a new model, and the old one goes.
        assert (served.caller.mark(), served.pids()) == (2, (triton, front))

        slow = pool.submit(served.caller.mark, text="wait 5")
        served.deploy("new", code="second")
        assert slow.result() == 2
        wait_for(lambda: len(process.processes(f"{served.server.id}/openai")) == 1)
    assert (traffic.failures, set(traffic.answers)) == ([], {1, 2})
    assert served.pids()[0] == triton and served.pids()[1] != front

    links = psutil.Process(served.pids()[1]).net_connections()
    assert [tuple(c.laddr) for c in links if c.status == "LISTEN"] == [
        ("127.0.0.1", served.port + 3)
    ]
    for headers in ({"Origin": "https://example.com"}, {"Host": "rebound.example.com"}):
        assert served.caller.post("embeddings", headers, model=ALIAS, input="a").status_code == 403


@pytest.mark.exhaustive
def test_a_front_that_does_not_start_or_answer_leaves_the_old_release_serving(served, monkeypatch):
    before, files = served.pids(), shipping.files()
    write_embedder(served.models, "new", 2)
    with served.caller.under_load() as traffic:
        with monkeypatch.context() as patch:
            patch.setattr(shipping, "files", lambda: files | {"tritonup/errors.py": b"1 / 0"})
            with pytest.raises(DeployError, match=r"(?s)did not start.*ZeroDivision.*serves again"):
                served.deploy("new", code="broken")
        write_embedder(served.models, "old", 3)
        served.deploy("old")
    assert (traffic.failures, served.caller.mark(), served.pids()) == ([], 3, before)

    write_embedder(served.models, "new", 'float("nan")')
    with pytest.raises(DeployError, match=r"(?s)The OpenAI front.*serves again"):
        served.deploy("new", code="second")
    assert (served.caller.mark(), served.pids()) == (3, before)


@pytest.mark.exhaustive
def test_the_front_follows_a_restart_and_a_port_that_moves_onto_its_own(served):
    _, front = served.pids()
    served.deploy("old", env={"OTHER": "secret"})
    assert (served.caller.mark(), served.pids()[1]) == (1, front)

    served.deploy("old", env={"OTHER": "secret", "HF_TOKEN": "hf_only_for_this_test"})
    variables = psutil.Process(served.pids()[1]).environ()
    assert (variables["HF_TOKEN"], "OTHER" in variables) == ("hf_only_for_this_test", False)

    served.port += 1
    served.deploy("old")
    assert Caller(ports.base_url(served.port)).mark() == 1


@pytest.mark.exhaustive
def test_the_front_is_turned_on_mended_and_turned_off_while_triton_runs_on(tmp_path):
    project, port = Project(tmp_path / "my projéct"), free_ports()
    write_embedder(project.models, "embed", 1)
    project.init_stack("local", port=port, models=["embed"])

    def running():
        state = str(project.workdir / "state")
        ours = (p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(state))
        return {"front" if "tritonup.openai" in p.cmdline() else p.name(): p for p in ours}

    try:
        project.up("local")
        triton = running()["tritonserver"]
        refused = project.run("bash", "-c", 'eval "$(tritonup env)"', check=False)
        assert refused.code == 1 and "pulumi config set openai true" in refused.stderr

        project.pulumi("config", "set", "openai", "true")
        project.pulumi("config", "set", "--path", 'modelAliases["gpt-4.1"]', "smollm")
        project.pulumi("config", "set", "--path", f'modelAliases["{ALIAS}"]', "embed")
        with socket.create_server(("127.0.0.1", port + 3)):
            assert "for the OpenAI front, is taken" in project.up("local", check=False).output
        said = project.up("local").output
        assert "The OpenAI front starts." in said and "`gpt-4.1` is left out" in said
        url = project.outputs("local")["openaiBaseUrl"]
        assert (url, Caller(url).mark()) == (f"http://127.0.0.1:{port + 3}/v1", 1)
        assert json.loads(project.tritonup("env", "--json").stdout)["OPENAI_BASE_URL"] == url
        assert f"{url}: embed, {ALIAS}." in project.tritonup("status", "--interval", "0.1").stdout
        assert "listens at" in project.tritonup("logs", "--source", "openai").stdout
        project.up("local", "--expect-no-changes")

        running()["front"].kill()
        degraded = project.tritonup("status", "--interval", "0.1", check=False)
        assert degraded.code == 1 and "The OpenAI front is not ready" in degraded.stdout
        project.up("local")
        assert Caller(url).mark() == 1

        project.configure("local", openai=False)
        assert "The OpenAI front stops." in project.up("local").output
        assert "openaiBaseUrl" not in project.outputs("local") and "front" not in running()
        project.configure("local", openai=True)
        project.up("local")
        assert running()["tritonserver"] == triton
    finally:
        project.destroy("local")
    assert running() == {}
