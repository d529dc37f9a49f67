"""Updates of a running, real Triton."""

import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from math import prod

import pytest

from tests.support.load import ask, steady_load, write_pipeline
from tests.support.triton import free_ports, wait_for, write_scale_model
from tritonup.client import HttpClient
from tritonup.errors import DeployError
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.targets.local import process
from tritonup.targets.local.server import Launch, LocalServer

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux."),
]


class Site:
    def __init__(self, models):
        self.models = models
        self.launch = Launch(free_ports(), load_seconds=300)
        self.server = LocalServer(f"test-{self.launch.port}")

    def client(self):
        return HttpClient(f"http://127.0.0.1:{self.launch.port}")

    def ask(self, model):
        with self.client() as client:
            return ask(client, model)

    def deploy(self, launch=None):
        """Returns the Python models that Triton loaded."""
        log = self.server.log
        seen = len(log.read_text()) if log.exists() else 0
        release = build_release(self.models)
        self.server.deploy(release, launch or self.launch, silent, previous=self.launch)
        self.launch = launch or self.launch
        return re.findall(r"ModelInstanceInitialize: (\S+?)_0", log.read_text()[seen:])


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "models")
    yield site
    site.server.stop(drain=False)
    site.server.destroy()


def gate(folder, path, where):
    """Have the model announce itself at `where` in its code, and wait there for the file `path`."""
    code = folder / "1/model.py"
    wait = (
        f"Path('{path}.reached').touch()\n"
        f"        while not Path('{path}').exists(): __import__('time').sleep(0.05)\n        "
    )
    code.write_text(code.read_text().replace(where, wait + where))


@pytest.mark.parametrize("updates", [4, pytest.param(20, marks=pytest.mark.exhaustive)])
def test_updates_under_load_fail_no_request_and_never_mix_an_ensemble(site, updates):
    # Mostly one member changes. Where both do, half a swap would give a product that is not here.
    cycle = [(2, 3), (5, 7), (11, 7), (11, 13), (17, 13), (17, 7), (5, 7)]
    factors = (cycle * 3)[: updates + 1]
    write_pipeline(site.models, *factors[0])
    write_scale_model(site.models, "bystander")
    site.deploy()
    triton = process.leader(site.server.id)
    with steady_load(site.client, "pipeline") as traffic:
        for before, after in pairwise(factors):
            write_pipeline(site.models, *after)
            loaded = {name.rpartition("-")[2] for name in site.deploy()}
            assert loaded == {n for i, n in enumerate(("first", "second")) if before[i] != after[i]}
            assert (site.ask("pipeline"), site.ask("first")) == (prod(after), after[0])
    assert traffic.failures == []
    assert set(traffic.answers) == set(map(prod, factors))
    assert process.leader(site.server.id) == triton
    assert sorted(path.name for path in (site.server.folder / "live").iterdir()) == [
        *("bystander", "first", "pipeline", "second")
    ]
    assert (
        len(list((site.server.folder / "store").glob("*.json"))) == 5
    )  # This release and the last.


@pytest.mark.exhaustive
def test_requests_are_answered_while_a_model_is_stuck_loading(site, tmp_path):
    write_scale_model(site.models, factor=2)
    site.deploy()
    gate(write_scale_model(site.models, factor=3), tmp_path / "go", "self.factor =")
    with ThreadPoolExecutor() as pool:
        update = pool.submit(site.deploy)
        try:
            wait_for((tmp_path / "go.reached").exists)
            with ThreadPoolExecutor(16) as many:  # More connections than Triton has HTTP threads.
                assert set(many.map(site.ask, ["scale"] * 64)) == {2}
        finally:
            (tmp_path / "go").touch()
        update.result()
    assert site.ask("scale") == 3


def test_a_failed_load_or_proof_puts_the_previous_release_back_unnoticed(site):
    write_pipeline(site.models, 2, 3)
    site.deploy()
    with steady_load(site.client, "pipeline") as traffic:
        for first in (2, 5):  # A member alone, and then beside another that does load.
            write_pipeline(site.models, first, "oops")
            with pytest.raises(DeployError, match=r"(?s)to float: 'oops'.*previous release serves"):
                site.deploy()
        write_pipeline(site.models, 2, 3)
        write_scale_model(site.models, "added", factor="oops")
        with pytest.raises(DeployError, match="could not load `added`"):
            site.deploy()
        assert set(traffic.answers) == {6}

        shutil.rmtree(site.models / "added")
        write_pipeline(site.models, 5, 7)
        sample = {"inputs": {"x": 2}, "outputs": {"y": 70.5}}
        (site.models / "pipeline/sample_request.json").write_text(json.dumps(sample))
        with pytest.raises(DeployError, match=r'answered {"y": \[70.0\]}.*expects 70.5'):
            site.deploy()
        assert [site.ask(name) for name in ("first", "second", "pipeline")] == [2, 3, 6]
    assert traffic.failures == []
    assert set(traffic.answers) <= {6, 35}
    assert site.server.healthy(site.launch.port)

    (site.models / "pipeline/sample_request.json").write_text(
        json.dumps(sample | {"tolerance": 0.01})
    )
    site.deploy()
    assert site.ask("pipeline") == 35


@pytest.mark.exhaustive
def test_only_what_changed_is_loaded_or_copied_and_what_is_removed_goes(site):
    write_pipeline(site.models, 2, 3)
    (site.models / "first/1/weights.bin").write_bytes(bytes(2 << 20))
    write_scale_model(site.models, "old")
    site.deploy()
    weights = site.server.folder / "live/first/1/weights.bin"
    inode = weights.stat().st_ino

    with (site.models / "pipeline/config.pbtxt").open("a") as config:
        config.write('parameters { key: "note" value { string_value: "edited" } }')
    (site.models / "old").rename(site.models / "new")
    assert site.deploy() == ["new"]
    with site.client() as client:
        assert (client.ready("old"), client.ready("new"), client.ready()) == (False, True, True)

    write_scale_model(site.models, "first", factor=5)
    assert site.deploy() == ["first"]
    assert weights.stat().st_ino == inode


def test_an_edited_file_is_noticed_and_mended(site):
    write_scale_model(site.models, factor=2)
    site.deploy()
    (site.server.folder / "live/scale/1/factor.txt").write_text("9")
    assert not site.server.healthy(site.launch.port)
    site.deploy()
    assert site.ask("scale") == 2
    assert site.server.healthy(site.launch.port)


def test_a_restart_lets_a_request_in_flight_finish(site, tmp_path):
    gate(write_scale_model(site.models, factor=2), go := tmp_path / "go", "values =")
    go.touch()
    site.deploy()
    go.unlink()
    (tmp_path / "go.reached").unlink()
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(site.ask, "scale")
        wait_for((tmp_path / "go.reached").exists)
        update = pool.submit(site.deploy, Launch(site.launch.port, {"NEW": "variable"}))
        wait_for(lambda: "Signal (15)" in site.server.log.read_text())
        go.touch()
        assert answer.result() == 2
        update.result()
    assert process.leader(site.server.id).environ()["NEW"] == "variable"
