"""The smoke test's own tests, which point it at the stand-ins."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks.gpu.repository import COMPARED, TENSOR_FILES
from tests.docs.twins import write_twins
from tests.live.gpu_checks import CHOICE, REHEARSAL
from tests.live.purse import BUDGET_USD, Purse
from tests.live.targets import GUARD_TOKEN
from tests.rig import projects
from tests.rig.certificates import HUB
from tests.rig.rig import unavailable
from tests.support.environment import CHECKOUT, scrubbed
from tests.support.triton import wait_for

PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "tests/live/test_smoke.py"]


@pytest.fixture(autouse=True)
def a_pytest_of_its_own(monkeypatch):
    """The smoke test refuses to run on a worker, and this run's options are not for it."""
    for name in ("PYTEST_XDIST_WORKER", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)


def collected(*options, **env):
    command = [*PYTEST, "--collect-only", "-q", *options]
    done = subprocess.run(
        command, cwd=CHECKOUT, env=scrubbed() | env, capture_output=True, text=True, timeout=120
    )
    return re.findall(r"::\w+\[(\w+)\]", done.stdout), done.stdout + done.stderr


@pytest.mark.integration
@pytest.mark.parametrize("marks", ["", "not integration", "live"])
def test_only_m_live_selects_it_and_only_where_there_are_credentials(marks):
    targets, output = collected("-m", marks, DIGITALOCEAN_TOKEN="a token")
    assert targets == (["digitalocean"] if marks == "live" else [])
    assert "deselected" in output


@pytest.mark.integration
def test_without_any_account_it_says_what_to_set():
    assert re.search(f"(?s)No target is set up.*{GUARD_TOKEN}", collected("-m", "live")[1])


def test_a_cloud_gets_what_the_last_one_left_and_nothing_while_that_may_bill(monkeypatch):
    purse, clock = Purse(), iter([0, 1800, 1800])
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: next(clock))
        with purse.lend() as limits:
            assert float(limits["budgetUsd"]) == BUDGET_USD < 1
        with pytest.raises(OSError), purse.lend() as limits:
            assert limits["budgetUsd"] == "0.47"
            raise OSError
    assert purse.left_usd == 0


@pytest.mark.integration
@pytest.mark.exhaustive
@pytest.mark.timeout(3600)
@pytest.mark.usefixtures("much_memory")
def test_it_passes_on_the_stand_in_clouds(tmp_path):
    if reason := unavailable():
        pytest.skip(reason)
    models = write_twins(tmp_path / "models")
    clouds = ("SAGEMAKER", "DIGITALOCEAN")
    settings = [f"TRITONUP_LIVE_{cloud}=modelRepository={models}" for cloud in clouds]
    command = [CHECKOUT / "tests/rig/run", "env", *settings, CHECKOUT / "tests/live/rehearse"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3500)
    assert done.returncode == 0, done.stdout + done.stderr
    clean = re.findall(r"(\w+) confirms that nothing of live-\w+ is left", done.stdout)
    assert clean == ["sagemaker", "digitalocean"]
    endpoint, droplet = tables(done.stdout)
    assert endpoint == {"the GPU checks": "not run"}
    # Without a GPU, only answers and running out of memory can pass.
    assert {subject for subject, verdict in droplet.items() if verdict == "ok"} == {
        *(f"{model} answers" for model in COMPARED),
        *(f"{model} out of memory" for model in (*TENSOR_FILES, "engine")),
    }
    assert droplet["status"] == droplet["dashboard"] == droplet["pytorch memory"] == "not run"


def tables(output):
    """The verdicts by subject, of each table that a run ends with."""
    texts = re.findall(r"(?ms)^tritonup \S+ on \w+, 20.*?^The table is saved", output)
    row = r"(?m)^(ok|FAILED|not run) +(\S.*?)  "
    return [{subject: verdict for verdict, subject in re.findall(row, text)} for text in texts]


@contextmanager
def renting(api, tmp_path, checks="none"):
    """The smoke test, from when it has a droplet. If no host is behind that, `up` waits."""
    env = projects.new_project(tmp_path, api).env | {GUARD_TOKEN: api.guard_token}
    env |= {CHOICE: checks, REHEARSAL: "1"}
    log = tmp_path / "log"
    with log.open("w") as output:
        run = subprocess.Popen(
            [*PYTEST, "-m", "live"],
            cwd=CHECKOUT,
            env=env,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_for(lambda: api.droplets or run.poll() is not None)
        assert api.droplets, log.read_text()
        yield run, log.read_text, env
    finally:
        run.terminate()
        run.wait(300)


@pytest.mark.integration
@pytest.mark.exhaustive
def test_ctrl_c_leaves_nothing_however_often_it_is_pressed(digitalocean, tmp_path):
    with renting(digitalocean, tmp_path) as (run, log, _):
        os.killpg(run.pid, signal.SIGINT)
        wait_for(lambda: "$ pulumi destroy" in log())
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(300) == pytest.ExitCode.INTERRUPTED
    assert digitalocean.leftovers(tags=True) == []
    assert list(Path(tmp_path, "state/tritonup/live").iterdir()) == []
    assert digitalocean.guard_token not in log()


@pytest.mark.integration
@pytest.mark.exhaustive
@pytest.mark.timeout(3600)
@pytest.mark.usefixtures("much_memory")
def test_the_checks_outlast_a_model_that_does_not_load_and_ctrl_c_keeps_their_table(rig, tmp_path):
    rig.services.fail(HUB, status=404, path="ms-marco")
    with renting(rig.digitalocean, tmp_path, "embedding reranking vllm") as (run, log, _):
        wait_for(lambda: "embedding answers" in log() or run.poll() is not None, 2000)
        assert len(rig.digitalocean.droplets) == 1, log()
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(300) == pytest.ExitCode.INTERRUPTED
    assert rig.digitalocean.leftovers(tags=True) == []
    (table,) = tables(log())
    assert table["reranking loads"] == table["the remaining checks"] == "FAILED"
    assert table["embedding answers"] == "ok"
    (saved,) = Path(tmp_path, "state/tritonup/gpu-checks").iterdir()
    assert saved.read_text() in log()
    assert rig.digitalocean.guard_token not in log()


@pytest.mark.integration
@pytest.mark.exhaustive
def test_a_destroy_that_fails_stops_the_bill_keeps_the_state_and_says_how_to_finish(
    digitalocean, tmp_path
):
    with renting(digitalocean, tmp_path) as (run, log, env):
        digitalocean.fail(422, method="DELETE", path="/v2/firewalls", times=None)
        run.terminate()
        assert run.wait(300) != 0
    assert digitalocean.droplets == {}
    left, steps = re.search(r"Left on digitalocean: (.*)\n.*\n((?:  .*\n)+)", log()).groups()
    assert "firewall tritonup-" in left

    digitalocean.heal()
    yes = {"PULUMI_SKIP_CONFIRMATIONS": "true"}
    subprocess.run(["bash", "-ec", steps], env=env | yes, check=True, timeout=300)
    assert digitalocean.leftovers(tags=True) == []
