"""`tritonup bench` and `tune`, on one local stack."""

import json
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.support.project import Project
from tests.support.starting_files import StartingFiles
from tests.support.triton import free_ports, wait_for
from tritonup.bench.inside import Inside

pytestmark = pytest.mark.integration

PACED = Path(__file__).parent / "paced_model"
ENSEMBLE = """
platform: "ensemble" max_batch_size: 8
input { name: "x" data_type: TYPE_FP32 dims: 1 }
output { name: "y" data_type: TYPE_FP32 dims: 1 }
ensemble_scheduling { step {
  model_name: "paced" model_version: -1
  input_map { key: "x" value: "x" } output_map { key: "y" value: "y" }
} }
"""
QUICK = ("--stack", "local", "--duration", "200ms")
TUNE = ("tune", "chain", *QUICK, "--p95", "30s", "--max-concurrency", "16", "--delays", "0")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("measuring"))
    (project.models / "paced/1").mkdir(parents=True)
    shutil.copy(PACED / "model.py", project.models / "paced/1")
    shutil.copy(PACED / "config.pbtxt", project.models / "paced")
    (project.models / "chain").mkdir()
    (project.models / "chain/config.pbtxt").write_text(ENSEMBLE)
    project.init_stack("local", port=free_ports(), models=["chain"])
    try:
        project.up("local")
        project.start = StartingFiles(project, "local")
        yield project
    finally:
        project.destroy("local")


@pytest.fixture(scope="module")
def outputs(shared):
    return shared.outputs("local")


@pytest.fixture
def project(shared):
    """It serves `paced` as it was before any tuning."""
    if shared.start.restore():
        shared.up("local")
    return shared


@pytest.fixture
def inside(project, outputs):
    with Inside.of(outputs) as client:
        yield client


@contextmanager
def tuning_under_way(project, inside):
    command = ["tritonup", *TUNE, "--duration", "1s"]
    with subprocess.Popen(command, cwd=project.path, env=project.env) as tune:
        try:
            wait_for(lambda: "dynamic_batching" in inside.served_config("paced"))
            yield tune
        finally:
            tune.kill()


def test_bench_reports_each_level_and_goes_on_past_failing_rows(project, inside):
    (project.path / "rows.csv").write_text("\ufeffid,x\r\n1,2.5\r\n2,oops\r\n3,-1\r\n4,7\r\n")
    before = inside.work("paced").inferences
    options = ("--input", "rows.csv", "--hourly-usd", "$0.76", "--api-price", "1000", "--json")
    done = project.tritonup("bench", "chain", *QUICK, "--concurrency", "4,1", *options, check=False)
    assert done.code == 1
    assert "3 rows of rows.csv" in done.stderr
    levels = json.loads(done.stdout)["levels"]
    assert [level["concurrency"] for level in levels] == [1, 4]
    assert (
        0 < sum(level["requests"] for level in levels) <= inside.work("paced").inferences - before
    )
    for level in levels:
        assert "x is negative" in level["firstError"]
        assert level["latencyMs"]["p50"] >= 30
        assert level["usdPerMillionRequests"] * level["requestsPerSecond"] == pytest.approx(
            211, 0.01
        )
    assert "x is negative" in (project.path / "bench-chain.html").read_text()


def test_tune_restores_the_server_when_it_is_told_to_end(project, outputs, inside):
    own = inside.served_config("paced")
    with tuning_under_way(project, inside) as tune:
        tune.send_signal(signal.SIGTERM)
        assert tune.wait(120) == 130
    assert inside.served_config("paced") == own
    assert not Path(outputs["logFile"]).with_name("unsettled").exists()


@pytest.mark.exhaustive
def test_after_tune_is_killed_the_next_up_restores_the_release(project, inside):
    own = inside.served_config("paced")
    with tuning_under_way(project, inside):
        pass
    assert inside.served_config("paced") != own
    project.up("local")
    assert inside.served_config("paced") == own


def test_tune_drops_no_request_writes_only_when_told_and_its_config_batches(project, inside):
    file, own = project.models / "paced/config.pbtxt", inside.served_config("paced")
    text, answers, ended = file.read_text(), [], threading.Event()

    def call():
        while not ended.wait(0.05):
            answers.append("failed")
            answers[-1] = inside.infer("chain", {"x": np.float32([[3]])})["y"].item()

    (caller := threading.Thread(target=call)).start()
    try:
        shown = project.tritonup(*TUNE, "--batch-sizes", "8", "--instances", "2").stdout
    finally:
        ended.set()
        caller.join()
    assert set(answers) == {3}
    assert "+dynamic_batching { }\n+instance_group [ { count: 2 } ]" in shown
    assert "Gain: " in shown
    assert (file.read_text(), inside.served_config("paced")) == (text, own)

    ranges = ("--batch-sizes", "4", "--instances", "1")
    found = json.loads(project.tritonup(*TUNE, *ranges, "--write", "--json").stdout)
    assert (found["model"], found["after"]["batchSize"]) == ("paced", 4)
    assert file.read_text() == text + "dynamic_batching { preferred_batch_size: [ 4 ] }\n"
    project.up("local")
    done = project.tritonup("bench", "chain", "2.5", *QUICK, "--concurrency", "16", "--json")
    assert 1 < json.loads(done.stdout)["best"]["meanBatchSize"] <= 8
