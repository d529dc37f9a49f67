"""`doctor` against the stand-in clouds, in this process."""

import json
import os
import shutil
import socket

import pytest
from typer.testing import CliRunner

from tests.rig.aws.fixtures import cloud
from tests.rig.digitalocean.api import DigitalOcean
from tests.support.environment import BIN
from tests.support.project import Project
from tests.support.triton import free_ports
from tritonup_cli.main import build_app

__all__ = ["cloud"]
pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("doctor"))
    project.init_stack("mine")
    return project


@pytest.fixture
def doctor(shared, monkeypatch):
    """Gives the stack these settings, and returns the detail of each check that is not ok."""
    monkeypatch.chdir(shared.path)
    for name in ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE", "PULUMI_HOME"):
        monkeypatch.setenv(name, shared.env[name])
    file = shared.files.stack_file("mine")
    blank = file.read_text()

    def run(stack="mine", **settings):
        file.write_text(blank)
        shared.configure("mine", **settings)
        named = ["--stack", stack] if stack else []
        done = CliRunner().invoke(
            build_app("doctor"), ["doctor", "--json", *named], catch_exceptions=False
        )
        report = json.loads(done.stdout)
        assert done.exit_code == (0 if report["ok"] else 1)
        return {
            f"{c['state']} {c['name']}": c["detail"] for c in report["checks"] if c["state"] != "ok"
        }

    yield run
    file.write_text(blank)


@pytest.fixture
def api(monkeypatch):
    with DigitalOcean() as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running


def droplet(api, **changes):
    return {"target": "digitalocean", "budgetUsd": 14, "guardToken": api.guard_token} | changes


def test_a_sound_account_passes_with_a_word_on_the_gpu_quota_and_is_not_changed(doctor, api):
    found = doctor(**droplet(api))
    assert list(found) == ["warning Quota"]
    assert "new accounts have none" in found["warning Quota"]
    writes = {(one.method, one.path) for one in api.requests if one.method != "GET"}
    assert writes == {("DELETE", "/v2/droplets/0")}


def test_one_run_names_all_that_is_wrong_with_an_account(doctor, api):
    for _ in range(25):
        api.add_droplet()
    api.out_of_stock.add("gpu-4000adax1-20gb")
    weak = api.new_token("droplet:read")
    found = doctor(**droplet(api, guardToken=weak, budgetUsd=None))
    assert "25 of its 25 droplets" in found["failed Quota"]
    assert "droplet:delete" in found["failed Guard token"]
    assert "no stock" in found["warning Size"]
    assert "budgetUsd" in found["failed Limits"]
    assert weak not in str(found)


@pytest.mark.parametrize(
    ("token", "said"), [("", "is not set"), ("dop_v1_wrong", "mistyped"), (None, "firewall:read")]
)
def test_a_missing_wrong_or_narrow_token_fails(doctor, api, monkeypatch, token, said):
    monkeypatch.setenv("DIGITALOCEAN_TOKEN", api.guard_token if token is None else token)
    assert said in doctor(**droplet(api))["failed Credentials"]


def test_a_computer_without_rsync_is_told_what_to_install(doctor, api, monkeypatch, tmp_path):
    for name in ("ssh", "ssh-agent", "ssh-add"):
        (tmp_path / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{tmp_path}")
    assert "apt-get install rsync`" in doctor(**droplet(api))["failed rsync"]


def test_aws_quota_passes_fails_or_is_unknown(doctor, cloud, monkeypatch):
    endpoint = {"target": "sagemaker", "budgetUsd": 14}
    assert doctor(**endpoint) == {}
    monthly = {"target": "sagemaker", "monthlyBudgetUsd": 100}
    assert doctor(**monthly) == {}
    monkeypatch.setattr(cloud, "denied", {"ssm:PutParameter"})
    assert "statement MonthlyBudget" in doctor(**monthly)["failed Monthly record"]
    found = doctor(**endpoint, instanceType="ml.g5.xlarge")
    assert "may run 0 of ml.g5.xlarge" in found["failed Quota"]
    monkeypatch.setattr(cloud, "denied", {"servicequotas:ListServiceQuotas"})
    assert "Could not read the quotas" in doctor(**endpoint)["warning Quota"]
    assert cloud.leftovers() == []


def test_without_aws_credentials_it_says_how_to_sign_in(doctor, cloud, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "aws configure" in doctor(target="sagemaker", budgetUsd=14)["failed Credentials"]


def test_a_taken_port_a_typo_and_a_stack_that_pulumi_lacks(doctor):
    port = free_ports()
    with socket.create_server(("127.0.0.1", port + 1)):
        assert f"Port {port + 1}" in doctor(target="local", port=port)["failed Ports"]
    assert "Did you mean `port`?" in doctor(target="local", prot=1)["failed Settings"]
    assert "pulumi stack init do-gpu" in doctor("do-gpu")["failed State"]


def test_outside_a_project_it_judges_the_computer_alone(doctor, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert list(doctor(None)) == ["warning Project"]
