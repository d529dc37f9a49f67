"""The commands on one local stack."""

import gc
import json
import os
import pty
import re
import select
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.project import Project
from tests.support.starting_files import StartingFiles
from tests.support.triton import free_ports, wait_for, write_scale_model
from tests.tritonup_cli.ops.support import TOKEN, add_models, as_json, echo, refusal, running
from tritonup.client import connect

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("local"))
    add_models(made)
    write_scale_model(made.models, version=1)
    write_scale_model(made.models, version=3, config="version_policy { all {} }")
    made.init_stack("local", models=["echo", "scale"], port=free_ports())
    made.set_secret("local", "env.HF_TOKEN", TOKEN)
    try:
        made.up("local")
        made.served, made.start = made.outputs("local"), StartingFiles(made, "local")
        yield made
    finally:
        made.destroy("local")


@pytest.fixture
def project(shared):
    """Both models serve, with the first token."""
    shared.start.restore()
    with connect(shared.served) as client:
        serving = client.ready("echo")
    gc.collect()  # Only this closes the connection, and a Triton that ends would wait for it.
    if not serving:
        shared.up("local")
    return shared


def triton(project):
    folder = str(Path(project.served["logFile"]).parent)
    (found,) = (
        process
        for process in psutil.process_iter(["name", "cwd"])
        if process.info == {"name": "tritonserver", "cwd": folder}
    )
    return found


def test_on_a_terminal_watch_redraws_one_table_and_ctrl_c_ends_it(project):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["tritonup", "status", "--watch", "--interval", "0.2"],
        cwd=project.path,
        env=project.env | {"TERM": "xterm", "COLUMNS": "100"},
        stdout=theirs,
        stderr=theirs,
    )
    shown = bytearray()

    def redrawn():
        if select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 1 << 16))
        return shown.count(b"GPU: ") >= 2 or process.poll() is not None

    try:
        wait_for(redrawn)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0, shown
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    assert b"\x1b[1A" in shown
    assert re.search(rb"scale +1, 3 ", shown), shown


@pytest.mark.exhaustive
def test_status_shows_a_model_whose_process_has_died_and_up_mends_it(project):
    next(one for one in triton(project).children() if "/echo/" in one.cmdline()[1]).kill()
    report = as_json(project, "status", "--interval", 0.1, code=1)
    assert report["health"] == "degraded"
    assert [model["ready"] for model in report["models"]] == [False, True]
    assert re.search("behind echo has died.*`pulumi up`", report["notes"][0])
    project.up("local")
    assert echo(project.served, "back")["same"].item() == b"back"


def test_logs_hide_a_secret_that_was_rotated_but_still_runs_and_its_successor(project):
    project.set_secret("local", "env.HF_TOKEN", "hf_the_next_one")
    echo(project.served, "say \x1b[2J and hf_the_next_one")
    shown = project.tritonup("logs", "--lines", 1000).stdout
    assert "echo has the token [hidden]\n" in shown
    assert shown.endswith("\\x1b[2J and [hidden]\n")


def test_what_the_local_target_lacks_is_said_plainly(project):
    assert project.served["httpUrl"] in project.tritonup("tunnel").stdout
    assert "`local` target has no guard" in refusal(project, "logs", "--source", "guard")
    assert "Did you mean `local`?" in refusal(project, "status", "--stack", "locl")


def test_doctor_does_not_count_the_stacks_own_server_as_a_taken_port(project):
    checks = {check["name"]: check for check in as_json(project, "doctor")["checks"]}
    assert {check["state"] for check in checks.values()} == {"ok"}
    assert project.served["release"] in checks["State"]["detail"]
    assert "the stack's server has" in checks["Ports"]["detail"]


def test_watch_goes_on_when_the_server_dies(project):
    with running(project, "status", "--watch", "--json", "--interval", 0.2) as watch:
        watch.shows("\n")
        triton(project).kill()
        watch.shows('"health": "down"', times=2)
        first = json.loads(watch.output.splitlines()[0])
    assert (first["health"], first["spend"]) == ("ready", None)
    assert first["models"][0]["traffic"]["meansOver"] == "lifetime"
