"""Scripts as people write them, on the real PyTriton."""

import gc
import re
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import requests
import tritonclient.grpc
from tritonclient.utils import InferenceServerException

from tests.support.triton import free_ports, wait_for
from tests.tritonup.app.support import KEY, ask, copy_scripts, write
from tritonup.app.release import build_app
from tritonup.app.source import AppSpec
from tritonup.client import HttpClient
from tritonup.errors import DeployError
from tritonup.progress import silent
from tritonup.targets.local import ports, process
from tritonup.targets.local.server import Launch, LocalServer

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux."),
]


class Site:
    def __init__(self, folder):
        self.folder, self.port = copy_scripts(folder), free_ports()
        self.server = LocalServer(f"test-{secrets.token_hex(6)}")
        self.client = HttpClient(ports.urls(self.port)["httpUrl"])

    def deploy(self, script, *args, seconds=300):
        release = build_app(AppSpec(self.folder / script, self.folder, args))
        env = {"WANDB_API_KEY": KEY, "PORT": str(self.port), "PLAIN": "no-secret-and-not-logged"}
        return self.server.deploy(
            release, Launch(self.port, env, seconds, ["WANDB_API_KEY"]), silent
        )

    def refusal(self, script, *args, **options):
        with pytest.raises(DeployError) as caught:
            self.deploy(script, *args, **options)
        assert not process.processes(self.server.id)
        return str(caught.value)

    def leftovers(self):
        return [p for top in ("/tmp", "/dev/shm") for p in Path(top).glob(f"*{self.server.id}*")]


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "my státe"))
    site = Site(tmp_path / "my app")
    yield site
    site.client.close()
    site.server.stop(drain=False)
    site.server.destroy()
    assert not site.leftovers()


def test_a_script_that_asks_to_be_public_is_private_and_ready_only_when_whole(site):
    own_port = free_ports()
    with ThreadPoolExecutor() as pool:
        deploying = pool.submit(site.deploy, "exposed.py", f"--port={own_port - 5}")
        wait_for(lambda: site.client.ready("scale") or deploying.done(), 600)
        assert (site.client.ready(), site.client.ready("slow")) == (False, False)
        while not (site.client.ready() or deploying.done()):  # With no pause, to catch a flicker.
            pass
        assert (site.client.models(), site.client.ready()) == (["scale", "size", "slow"], True)
        assert deploying.result() == ["scale", "size", "slow"]

        assert ask(site.client) == 2
        family = process.processes(site.server.id)
        listening = {
            (link.laddr.ip.removeprefix("::ffff:"), link.laddr.port)
            for member in family
            for link in member.net_connections()
            if link.status == psutil.CONN_LISTEN
        }
        assert listening == {("127.0.0.1", n) for n in (*ports.ports_from(site.port), own_port)}
        urls = ports.urls(site.port)
        assert 'success{model="scale"' in requests.get(urls["metricsUrl"], timeout=30).text
        unload = f"{site.client.url}/v2/repository/models/scale/unload"
        assert requests.post(unload, timeout=30).status_code == 403
        with (
            tritonclient.grpc.InferenceServerClient(urls["grpcUrl"]) as grpc,
            pytest.raises(InferenceServerException, match="restricted"),
        ):
            grpc.unload_model("scale")

        log = site.server.log.read_text()
        assert "The key is [hidden]" in log
        assert "DEBUG:pytriton" in log
        assert KEY not in log
        assert "no-secret-and-not-logged" not in log
        assert not any(KEY in word for member in family for word in member.cmdline())
        # It wrote to its data file, but only in its working copy.
        assert site.server.healthy(site.port)
        assert (site.folder / "data/factor.txt").read_text() == "2"

        def slow_call():
            with HttpClient(site.client.url) as client:
                return ask(client, "slow", 200)

        site.client.close()  # Triton would wait 30 seconds for its idle connection.
        gc.collect()  # Only this closes one that an error response refers to.
        in_flight = pool.submit(slow_call)
        wait_for((site.server.folder / "work/busy").exists)
        site.server.stop()
        assert in_flight.result() == 201


@pytest.mark.exhaustive
def test_a_script_that_ends_after_run_goes_on_serving_until_its_models_process_dies(site):
    write(site.folder, {"sample_request.json": '{"inputs": {"x": [2]}, "outputs": {"y": [6]}}'})
    assert site.deploy("notebook.py") == ["scale"]
    wait_for(lambda: "Warm: [3.]" in site.server.log.read_text())
    assert ask(site.client) == 3

    regions = process.python_regions(site.server.id)
    assert regions
    [triton] = [p for p in process.processes(site.server.id) if p.name() == "tritonserver"]
    wait_for(lambda: len(triton.children()) == 1)  # The gate's own have ended.
    triton.children()[0].kill()
    wait_for(lambda: not process.leader(site.server.id))
    assert "calls a model has died.\n" in site.server.log.read_text()
    assert not site.server.healthy(site.port)
    site.server.stop(drain=False)
    assert not any(region.exists() for region in regions)


@pytest.mark.exhaustive
def test_the_lines_of_the_script_and_of_triton_stay_whole_in_the_log(site):
    assert site.deploy("chatty.py") == ["scale"]

    log = site.server.log.read_text()
    assert set(re.findall(r".*Still here.*", log)) == {"Still here"}
    assert f'"Started HTTPService at 127.0.0.1:{site.port}"\n' in log


def test_a_child_process_keeps_to_the_ports_and_a_public_listener_is_refused(site):
    refusal = site.refusal("spawned.py")
    assert "of 0.0.0.0, where others can reach it" in refusal
    assert refusal.count("port ") == 1
    log = (site.server.folder / "failed.log").read_text()
    assert f"HTTPService at 127.0.0.1:{site.port}" in log


@pytest.mark.exhaustive
def test_a_script_that_does_not_get_to_serve_says_why(site):
    scripts = {
        "raises.py": "import os\nraise ValueError('bad key ' + os.environ['WANDB_API_KEY'])",
        "exits.py": "raise SystemExit('No weights here')",
        "ends.py": "print('Done')",
        "hangs.py": "import time\nprint('Downloading')\ntime.sleep(600)",
        "twice.py": "from parts import bind\nfrom pytriton.triton import Triton\n"
        "with Triton() as triton:\n bind(triton, 'scale', abs)\n bind(triton, 'scale', abs)",
    }
    write(site.folder, scripts)
    refusal = site.refusal("raises.py")
    assert 'raises.py", line 2, in <module>' in refusal
    assert "ValueError: bad key [hidden]" in refusal
    assert "inside/script.py" not in refusal
    log = (site.server.folder / "failed.log").read_text()
    assert "bad key" in log and KEY not in log
    assert "No weights here\n  tritonup: exits.py exited with status 1" in site.refusal("exits.py")
    assert "status 0 before it served. It must call `triton.bind" in site.refusal("ends.py")
    assert "raise `loadTimeout`.\n  Downloading" in site.refusal("hangs.py", seconds=3)
    refusal = site.refusal("twice.py")
    assert "`scale` is bound twice" in refusal
    assert "Exit timeout expired" not in refusal  # As when Triton waits for the deployer's link.


@pytest.mark.parametrize("moment", ["last-load", "deaf"])
@pytest.mark.exhaustive
def test_a_script_that_fails_while_the_gate_opens_is_never_ready_and_ends_at_once(site, moment):
    refusal = site.refusal("late.py", moment)
    assert "ValueError: The warm-up failed" in refusal
    assert "late.py exited with status 1 before it served" in refusal
    assert "Exit timeout expired" not in refusal
