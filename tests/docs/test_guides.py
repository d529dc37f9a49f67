"""The guides that make a deployment, and the pages that use their deployments, typed in as they
stand. test_start.py has the start pages, and tests/test_installation.py the README."""

import json
import os
import re
import shutil
import sys

import pytest

from tests.docs.reader import Reader
from tests.docs.terminal import Terminal
from tests.docs.twins import write_twins
from tests.rig import aws, projects, prometheus
from tests.rig.aws.fixtures import needs_instances
from tests.support.environment import CHECKOUT
from tests.support.project import Project
from tests.support.triton import free_ports, wait_for

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]


def tensor(printed):
    return json.loads(printed.partition(": ")[2])


def terminal_in(project):
    write_twins(project.models)
    return Terminal(project.workdir / "terminal", project.path, project.env)


def test_the_digitalocean_guide_and_the_pages_on_running_a_deployment(rig):
    api, port = rig.digitalocean, free_ports()
    api.flavour = "preinstalled"
    project = projects.new_project(rig.new_workdir(), api)
    project.env["PATH"] += f"{os.pathsep}{prometheus.programs()}"
    edits = {
        r"^tritonup tunnel": f"tritonup tunnel --port {port}",
        r"localhost:8000": f"localhost:{port}",
        r"^tritonup alerts": f"tritonup alerts --listen 127.0.0.1:{(other := free_ports())}",
        r"127\.0\.0\.1:909[05]": f"127.0.0.1:{other}",
        # Seconds of load for minutes, under a limit that a busy machine keeps too.
        r"^tritonup (bench|tune)(.*)100ms": r"tritonup \1 --duration 200ms\g<2>60s",
        r"^tritonup bench": "tritonup bench --concurrency 1,8",
        r"^tritonup tune": "tritonup tune --batch-sizes 32 --delays 0 --instances 1",
    }
    answers = {"guardToken": api.guard_token}
    with terminal_in(project) as terminal:
        reader = Reader("digitalocean", terminal, edits=edits, answers=answers)
        reader.read()
    assert "primary colors" in reader.printed("tritonup infer llama-3.2")
    assert reader.printed("tritonclient.grpc").split() == ["True", "True"]
    assert "budget $19.00, ttl 10h" in reader.printed("tritonup extend")
    assert "$/M" in reader.printed("tritonup bench")
    assert re.search(r"(?m)^sam +\S+ +http +1 ", reader.printed("tritonup usage"))
    assert api.leftovers(tags=True) == []


def test_the_guide_to_waking(rig):
    api = rig.digitalocean
    api.flavour = "bare"
    project = rig.project("do-gpu", config={"models": ["sentiment"]})
    with terminal_in(project) as terminal:
        reader = Reader("wake", terminal, answers={"wakeToken": api.wake_token})
        reader.read()
    project.destroy("do-gpu")
    assert tensor(reader.printed("tritonup infer")) == [[1, 0]]
    assert "The GPU has been awake" in reader.printed("tritonup status")
    assert api.leftovers(tags=True) == []


def test_the_ssh_guide(rig):
    host = rig.host(flavour="preinstalled", user="ubuntu")
    project = Project(rig.new_workdir())
    # `ssh` finds its config through /etc/passwd, so only a wrapper can give it another.
    config, wrapper = project.workdir / "ssh_config", project.workdir / "bin/ssh"
    config.write_text(
        f"Host gpu.example.com\nHostName {host.address}\nIdentityFile {host.key_file}\n"
        f"UserKnownHostsFile {host.known_hosts_file}\nUser ubuntu\n"
    )
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {config} "$@"\n')
    wrapper.chmod(0o755)
    project.env["PATH"] = f"{wrapper.parent}{os.pathsep}{project.env['PATH']}"
    with terminal_in(project) as terminal:
        edits = {"^ssh -N -L 8000": f"ssh -v -N -L {free_ports()}"}
        reader = Reader("ssh", terminal, edits=edits)
        reader.read()
    assert tensor(reader.printed("tritonup infer"))[0][1] > 0.9
    assert not host.path("/var/lib/tritonup").exists()


@needs_instances
def test_the_sagemaker_guide(tmp_path):
    with aws.start(tmp_path / "aws", tmp_path / "bin") as cloud:
        project = Project(tmp_path, cloud.env)
        project.env["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{project.env['PATH']}"
        project.configure("sagemaker", **cloud.config)
        with terminal_in(project) as terminal:
            reader = Reader("sagemaker", terminal)
            reader.read()
        assert tensor(reader.printed("tritonup infer")) == [[7]]
        assert cloud.leftovers() == []


def test_the_kubernetes_guide(rig):
    project = projects.new_project(rig.new_workdir(), rig.digitalocean)
    settings = projects.join_cluster(project, rig.cluster)
    project.configure("kubernetes", replicas=1)
    edits = {
        rf"config set {key} \S+": f"config set {key} {settings[key]}"
        for key in ("bucket", "storageUrl", "storageKeyId")
    }
    with terminal_in(project) as terminal:
        reader = Reader("kubernetes", terminal, edits=edits, answers=settings)
        reader.read()
    assert tensor(reader.printed("tritonup infer"))[0][1] > 0.9
    assert "(kubernetes): ready" in reader.printed("tritonup status")
    assert wait_for(lambda: rig.cluster.leftovers() == [])


@pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux.")
def test_the_pytriton_guide(tmp_path):
    project = Project(tmp_path)
    project.configure("local", port=free_ports())
    shutil.copytree(CHECKOUT / "examples", project.path / "examples")
    try:
        with terminal_in(project) as terminal:
            reader = Reader("pytriton", terminal)
            reader.read()
    finally:
        project.destroy("local", check=False)
    assert reader.printed("tritonup infer").startswith("probs: [[")
