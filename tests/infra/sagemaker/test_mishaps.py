"""Ordinary mistakes and changes, none of which may lose track of an endpoint that bills."""

import json
from contextlib import contextmanager

import pytest

from tests.rig.aws.bill import set_bill
from tests.rig.aws.fixtures import needs_instances, sagemaker_project
from tests.support.triton import write_scale_model

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive, needs_instances]
STACK = "sagemaker"
UP = ("up", "--yes", "--skip-preview")
DESTROY = ("destroy", "--yes", "--skip-preview")


def new_project(cloud, folder, **settings):
    project = sagemaker_project(cloud, folder, models=["scale"], **settings)
    write_scale_model(project.models)
    return project


@pytest.fixture(scope="module")
def project(cloud, tmp_path_factory):
    """Deployed, and each test leaves it so."""
    project = new_project(cloud, tmp_path_factory.mktemp("project"))
    project.up(STACK)
    project.pulumi("refresh", *UP[1:], "--stack", STACK)  # The first one adds to the state.
    return project


def endpoint(cloud, project, stack=STACK):
    return cloud.sagemaker.endpoints[project.outputs(stack)["endpointName"]]


def recorded(project):
    # In plain, since each write encrypts them anew.
    state = project.pulumi("stack", "export", "--show-secrets", "--stack", STACK).stdout
    resources = json.loads(state)["deployment"]["resources"]
    return {one["urn"]: (one.get("id"), one.get("inputs"), one.get("outputs")) for one in resources}


@contextmanager
def configured(project, **settings):
    file = project.files.stack_file(STACK)
    before = file.read_text()
    project.configure(STACK, **settings)
    try:
        yield
    finally:
        file.write_text(before)


@pytest.mark.parametrize(
    "command",
    [UP, (*UP, "--refresh=false"), ("refresh", *UP[1:]), DESTROY, (*DESTROY, "--refresh=false")],
    ids=" ".join,
)
def test_another_accounts_credentials_change_nothing(project, monkeypatch, command):
    before = recorded(project)
    monkeypatch.setenv("MOTO_ACCOUNT_ID", "9" * 12)

    result = project.pulumi(*command, "--stack", STACK, check=False)

    assert result.code != 0 and "9" * 12 in result.output, result.output
    assert recorded(project) == before


def test_another_region_is_refused_before_the_state_learns_of_it(cloud, project):
    before = recorded(project)
    with configured(project, region="us-east-2"):
        result = project.up(STACK, check=False)

    assert result.code != 0 and "cannot move" in result.output, result.output
    assert recorded(project) == before


def test_a_type_that_sagemaker_refuses_leaves_the_old_one_serving(cloud, project, monkeypatch):
    live, outputs = endpoint(cloud, project), project.outputs(STACK)
    monkeypatch.setitem(cloud.sagemaker.quotas, "ml.g4dn.2xlarge", 0)
    monkeypatch.setattr(cloud, "denied", {"servicequotas:ListServiceQuotas"})  # So it is tried.
    with configured(project, instanceType="ml.g4dn.2xlarge"):
        result = project.up(STACK, check=False)

    assert result.code != 0 and "ResourceLimitExceeded" in result.output, result.output
    assert (live.status, live.fleet.variant["InstanceType"]) == ("InService", "ml.g4dn.xlarge")
    assert project.outputs(STACK) == outputs
    project.up(STACK)
    assert endpoint(cloud, project) is live
    assert live.fleet.variant["InstanceType"] == "ml.g4dn.xlarge"


def test_up_and_destroy_reach_the_endpoint_of_a_renamed_stack(cloud, tmp_path):
    others = cloud.leftovers()
    project = new_project(cloud, tmp_path)
    project.up(STACK)
    live = endpoint(cloud, project)
    config = live.fleet.config_name

    project.pulumi("stack", "rename", "prod", "--stack", STACK)
    project.up("prod")

    assert endpoint(cloud, project, "prod") is live
    assert (live.tags["tritonup:stack"], live.fleet.config_name) == ("prod", config)
    project.pulumi("stack", "rename", "last", "--stack", "prod")
    project.destroy("last")
    assert cloud.leftovers() == others


def test_a_passed_monthly_limit_rents_nothing_and_a_failed_read_need_not_block_destroy(
    cloud, tmp_path, monkeypatch
):
    others, endpoints = cloud.leftovers(), set(cloud.sagemaker.endpoints)
    project = new_project(cloud, tmp_path, monthlyLimitUsd=100)
    set_bill(monkeypatch, 900)

    first = project.pulumi("up", "--yes", "--stack", STACK, check=False)

    assert "`monthlyLimitUsd` is not checked yet" in first.output
    assert first.code != 0 and "bill for this month is $900.00" in first.output, first.output
    assert set(cloud.sagemaker.endpoints) == endpoints

    project.configure(STACK, monthlyLimitUsd=1000)
    project.up(STACK)
    live = endpoint(cloud, project)
    monkeypatch.setattr(cloud, "denied", {"budgets:ViewBudget"})

    assert project.destroy(STACK, check=False).code != 0
    assert live.status == "InService"
    project.pulumi(*DESTROY, "--refresh=false", "--stack", STACK)
    assert cloud.leftovers() == others
