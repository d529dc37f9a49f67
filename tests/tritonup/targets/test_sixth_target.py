"""A sixth target needs only the files in `sixth/`, and one line in the table."""

import json
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.compat.surface import PACKAGES
from tests.rig import projects
from tests.support.environment import BIN, CHECKOUT
from tests.support.triton import wait_for, write_scale_model
from tests.tritonup.targets.acme_cloud import GUARD_TOKEN, TOKEN, AcmeCloud

NEW_FILES = Path(__file__).with_name("sixth")
LACK = "Acme shares its GPUs"


@pytest.fixture
def code(tmp_path):
    """A copy of the source with the new target."""
    root = tmp_path / "code"
    for package in PACKAGES:
        shutil.copytree(CHECKOUT / package, root / package)
    for file in NEW_FILES.rglob("*.py"):
        place = root / file.relative_to(NEW_FILES)
        place.parent.mkdir(exist_ok=True)
        with place.open("x") as new:  # It would fail on a file that exists.
            new.write(file.read_text())
    table = root / "tritonup/targets/__init__.py"
    table.write_text(table.read_text().replace("_TABLE = (\n", '_TABLE = (\n    "acme",\n'))
    return root


@pytest.mark.integration
def test_the_commands_work_on_it(rig, code):
    with closing(AcmeCloud(rig)) as cloud:
        env = {"PYTHONPATH": str(code), "ACME_URL": cloud.url, "ACME_TOKEN": TOKEN}
        project = projects.new_project(rig.new_workdir(), rig.digitalocean, env)
        write_scale_model(project.models)
        settings = {"target": "acme", "models": ["scale"], "guardToken": GUARD_TOKEN}
        projects.add_stack(project, "acme", settings | {"budgetUsd": 14, "ttl": "2h"})

        def run(*command, code=0):
            result = project.tritonup(*command, "--stack", "acme", check=False)
            assert result.code == code, result.output
            return result.output

        doctor = run("doctor")
        assert "Acme lists 0 VMs" in doctor
        assert LACK in doctor
        assert LACK in project.pulumi("preview").output
        assert cloud.vms == {}

        project.up("acme")
        assert LACK not in project.pulumi("preview").output
        assert json.loads(run("infer", "scale", "3", "--json")) == {"y": [6.0]}
        assert LACK in run("tune", "scale", "--p95", "1s", code=1)
        status = json.loads(run("status", "--json", "--interval", "0.1"))
        assert (status["target"], status["health"], status["guard"]) == ("acme", "ready", "working")
        assert status["spend"]["hourlyUsd"] == 2
        assert "Started HTTPService" in run("logs")
        run("extend", "--add-usd", "1")
        cost = json.loads(run("cost", "--json"))
        assert (cost["server"], cost["budgetUsd"], cost["cause"]) == ("VM vm-1", 15, "ttl")
        assert cost["inferences"] >= 1
        assert "within limits" in run("reap")

        labels = cloud.vms["vm-1"]["labels"]  # Its deadline moves into the past.
        labels["ledger"] = re.sub(r":d(\d+)", lambda d: f":d{int(d[1]) - 7199}", labels["ledger"])
        cloud.hosts["vm-1"].run("systemctl start tritonup-guard.service", check=False)
        wait_for(lambda: cloud.deletions_by_guards)
        assert "because of its ttl" in run("logs", "--source", "guard")

        reaped = run("reap", "--destroy")
        assert "torn down because of its ttl" in reaped
        assert "Destroyed the stack `acme`" in reaped
        assert cloud.vms == {}
        assert GUARD_TOKEN not in project.log


@pytest.mark.integration
def test_the_import_rules_cover_it_without_an_edit(code):
    def lint():
        command = [BIN / "lint-imports", "--no-cache", "--config", CHECKOUT / "pyproject.toml"]
        return subprocess.run(command, cwd=code, capture_output=True, text=True, timeout=300)

    assert lint().returncode == 0
    with (code / "tritonup_cli/status.py").open("a") as command:
        command.write("import tritonup.targets.acme.api\n")
    refused = lint()
    assert refused.returncode == 1
    assert "tritonup_cli.status -> tritonup.targets.acme.api" in refused.stdout
