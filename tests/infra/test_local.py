"""The local target, through the real Pulumi CLI and the real Triton."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import requests

from tests.support.imports import witnessed
from tests.support.project import Project
from tests.support.triton import free_ports, wait_for, write_scale_model
from tritonup.targets.local import process

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux."),
]

SECRET = "hf_only_for_this_test"
# A helper that leaves Triton's session, as a model's worker pool may.
DETACHED_CHILD = """
import subprocess
subprocess.Popen(["sleep", "900"], start_new_session=True)
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "my projéct/project/model_repository").mkdir(parents=True)
    project = Project(tmp_path / "my projéct", {"DIGITALOCEAN_TOKEN": "cloud-key"})
    project.port = free_ports()
    project.init_stack("local", port=project.port)
    yield project
    for server in (project.workdir / "state/tritonup/local").glob("*"):
        process.stop(server.name, grace=0)
        for region in Path("/dev/shm").glob(f"tritonup_{server.name}_*"):
            region.unlink()


def answer(project, x=5):
    body = {"inputs": [{"name": "x", "shape": [1], "datatype": "FP32", "data": [x]}]}
    url = f"http://127.0.0.1:{project.port}/v2/models/scale/infer"
    return requests.post(url, json=body, timeout=60).json()["outputs"][0]["data"][0]


def family(project):
    """Found by working folder, which is not how the product finds them."""
    state = str(project.workdir / "state")
    return [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(state)]


def triton(project):
    [server] = [p for p in family(project) if p.name() == "tritonserver"]
    return server


def test_a_server_lives_from_up_to_destroy(project):
    model = write_scale_model(project.models, config="instance_group { kind: KIND_GPU count: 2 }")
    with (model / "1/model.py").open("a") as code:
        code.write(DETACHED_CHILD)
    project.set_secret("local", "env.HF_TOKEN", SECRET)
    project.env["CUDA_VISIBLE_DEVICES"] = ""

    assert "+ 4 to create" in project.pulumi("preview", "--diff").output
    assert not family(project)

    assert "no NVIDIA GPU, so KIND_GPU runs on the CPU: scale" in project.up("local").output
    assert answer(project) == 10
    assert "KIND_GPU" in (model / "config.pbtxt").read_text()
    server = triton(project)
    listening = {tuple(c.laddr) for c in server.net_connections() if c.status == "LISTEN"}
    assert {(a.removeprefix("::ffff:"), port) for a, port in listening} == {
        ("127.0.0.1", project.port + offset) for offset in range(3)
    }
    outputs = project.outputs("local")
    assert "nv_inference_count" in requests.get(outputs["metricsUrl"], timeout=60).text
    load = requests.post(f"{outputs['httpUrl']}/v2/repository/models/scale/load", timeout=60)
    assert load.status_code == 403
    assert server.environ()["HF_TOKEN"] == SECRET
    assert not {"DIGITALOCEAN_TOKEN", "PULUMI_CONFIG_PASSPHRASE"} & set(server.environ())

    assert project.tritonup("infer", "scale", "-1.5").stdout == "y: [-3.0]\n"
    assert json.loads(project.tritonup("infer", "scale", "-", "--json", input="4\n").stdout) == {
        "y": [8]
    }
    typo = project.tritonup("infer", "scael", "1", check=False)
    assert (typo.code, typo.stderr.count("\n")) == (1, 1)
    assert "Did you mean `scale`?" in typo.stderr

    os.utime(model / "1/model.py")
    with witnessed() as seen:
        project.up("local", "--expect-no-changes", env=seen.env)
    assert seen.slow == {"program": {"pydantic"}, "providers": {"requests"}}
    assert triton(project) == server

    before = family(project)
    server.kill()
    wait_for(lambda: server not in family(project))
    assert (
        "`pulumi up` brings it back" in project.tritonup("infer", "scale", "1", check=False).stderr
    )
    project.pulumi("refresh", "--yes", "--skip-preview")
    project.up("local")
    assert answer(project) == 10
    assert not set(before) & set(family(project))

    assert SECRET not in project.export("local") + project.log
    stored = [path for path in project.workdir.rglob("*") if path.is_file()]
    assert Path(outputs["logFile"]) in stored
    assert [path for path in stored if SECRET.encode() in path.read_bytes()] == []

    assert "sleep" in {p.name() for p in family(project)}
    regions = f"*{Path(outputs['logFile']).parent.name}*"
    assert list(Path("/dev/shm").glob(regions))
    project.models.rename(project.workdir / "moved away")
    project.destroy("local")
    assert not family(project)
    assert not list((project.workdir / "state/tritonup/local").iterdir())
    assert not list(Path("/dev/shm").glob(regions))


@pytest.mark.exhaustive
def test_a_failed_update_says_why_and_leaves_only_what_served_before(project):
    write_scale_model(project.models, factor="oops")
    project.configure("local", prot=1)
    failed = project.up("local", check=False)
    assert "`prot` is not a setting. Did you mean `port`?" in failed.output
    project.configure("local", prot=None)

    typos = write_scale_model(project.models, "typos", config="max_batch_sise: 1\nnmae: 2\n")
    failed = project.pulumi("preview", check=False)
    assert failed.code
    assert all(found in failed.output for found in ("config.pbtxt:4", "config.pbtxt:5"))
    shutil.rmtree(typos)

    with socket.create_server(("127.0.0.1", project.port)):
        failed = project.up("local", check=False)
    assert failed.code
    assert f"Port {project.port}, for HTTP, is taken" in failed.output

    failed = project.up("local", check=False)
    assert failed.code
    assert "could not convert string to float: 'oops'" in failed.output
    assert not family(project)

    write_scale_model(project.models, factor=3)
    project.up("local")
    release = project.outputs("local")["release"]
    write_scale_model(project.models, factor="oops")
    failed = project.up("local", check=False)
    assert failed.code
    assert "The previous release serves again" in failed.output
    assert answer(project) == 15
    assert project.outputs("local")["release"] == release

    server = triton(project)
    write_scale_model(project.models, factor=4)
    write_scale_model(project.models, "extra")
    shown = project.pulumi("preview").output
    assert all(line in shown for line in ("added: extra", "changed: scale", "keeps serving"))
    project.up("local")
    assert (answer(project), triton(project)) == (20, server)

    project.path = project.path.rename(project.workdir / "elsewhere")
    project.pulumi("preview", "--expect-no-changes", "--stack", "local")
    project.pulumi("config", "set", "--stack", "local", "--path", "env.NEW", "x")
    shown = project.pulumi("preview", "--stack", "local").output
    assert "Triton restarts, because `env` changes" in shown
    assert "Traceback" not in project.log


@pytest.mark.exhaustive
def test_up_recovers_from_a_killed_pulumi_and_a_reboot_and_spares_strangers(project):
    code = write_scale_model(project.models) / "1/model.py"
    gate = project.workdir.parent / "gate"
    with code.open("a") as file:
        file.write(f"import time\nwhile not Path({str(gate)!r}).exists(): time.sleep(0.1)\n")
    command = ["pulumi", "up", "--yes", "--skip-preview", "--non-interactive"]

    def killed_up():
        with subprocess.Popen(command, cwd=project.path, env=project.env) as pulumi:
            wait_for(lambda: family(project))
            for member in [pulumi, *psutil.Process(pulumi.pid).children(recursive=True)]:
                if member not in family(project):
                    member.send_signal(signal.SIGKILL)
        project.pulumi("cancel", "--yes")
        assert family(project)

    killed_up()
    project.destroy("local")
    assert not family(project)

    killed_up()
    gate.touch()
    project.up("local")
    assert answer(project) == 10

    reboot(project)
    project.up("local")
    assert answer(project) == 10

    pid = triton(project).pid
    reboot(project)
    with stranger_with_pid(pid) as stranger:
        try:
            project.destroy("local")
            assert stranger.poll() is None
        finally:
            stranger.kill()


def reboot(project):
    members = family(project)
    for member in members:
        member.kill()
    psutil.wait_procs(members, timeout=60)


def stranger_with_pid(pid):
    """A process that has the dead server's pid, by telling the kernel which to hand out next."""
    if os.geteuid() != 0:
        pytest.skip("Choosing a pid needs root.")
    for _ in range(200):
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
        stranger = subprocess.Popen(["sleep", "900"], start_new_session=True)
        if stranger.pid == pid:
            return stranger
        stranger.kill()
        stranger.wait()
    pytest.fail(f"The pid {pid} never came free.")
