"""The deployed Lambda package at work."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

from tests.rig.aws.fixtures import beyond_the_documented_policy, needs_instances, sagemaker_project
from tests.rig.aws.iam import arn
from tests.rig.aws.ledger import endpoint, ledger, spend
from tests.support.triton import wait_for, write_scale_model
from tritonup.guard.month_record import MonthRecord
from tritonup.targets.sagemaker.guard.endpoints import SageMakerApi
from tritonup.targets.sagemaker.guard.month_store import ParameterStore

pytestmark = [pytest.mark.integration, needs_instances]
STACK = "sagemaker"
WEBHOOK = "http://127.0.0.1:9/secret-webhook"  # It refuses at once.


@pytest.fixture
def project(cloud, tmp_path):
    settings = {"models": ["scale"], "monthlyLimitUsd": 1200, "maxReplicas": 2, "ttl": "8h"}
    project = sagemaker_project(cloud, tmp_path, **settings)
    sample = '{"inputs": {"x": [0]}, "outputs": {"y": [0]}}'
    (write_scale_model(project.models) / "sample_request.json").write_text(sample)
    project.set_secret(STACK, "notifyUrl", WEBHOOK)
    yield project
    project.destroy(STACK)
    assert cloud.leftovers() == []
    assert beyond_the_documented_policy(cloud) == []


def states(results):
    return [result.get("state", result) for result in results]


@pytest.mark.exhaustive
def test_a_budgets_alert_ends_an_endpoint_that_is_still_creating(cloud, project):
    with ThreadPoolExecutor() as pool:
        with cloud.sagemaker.held():
            up = pool.submit(project.up, STACK, check=False)
            wait_for(lambda: cloud.sagemaker.endpoints or up.done(), 300)
            assert ledger(cloud).deadline == ledger(cloud).started + 8 * 3600
            assert states(cloud.functions.tick()) == ["within limits"]
            assert cloud.functions.bill(1199) == []
            assert states(cloud.functions.bill(1200.01)) == ["waiting"]
            assert states(cloud.functions.tick()) == ["waiting"]
        up.result()

    assert states(cloud.functions.tick()) == ["gone"]
    assert cloud.sagemaker.endpoints == {}

    assert "starts a new budget" in project.up(STACK).output
    assert states(cloud.functions.tick()) == ["within limits"]


def test_the_function_can_delete_only_its_endpoint_and_does_so_at_the_budget(cloud, project):
    result = project.up(STACK)

    assert "Budget shows no spend so far" in result.output
    assert "up to $1.472 an hour when scaled out" in result.output
    assert re.search(r"Teardown: about .* because of its ttl", result.output)
    assert states(cloud.functions.tick()) == ["within limits"]
    assert "secret-webhook" not in project.log + project.export(STACK)

    role, own = f"{endpoint(cloud).name}-guard", endpoint(cloud).arn
    assert cloud.roles.may(role, "sagemaker:DeleteEndpoint", own)
    assert not cloud.roles.may(role, "sagemaker:DeleteEndpoint", arn("sagemaker", "endpoint/other"))
    assert not cloud.roles.may(role, "sagemaker:DeleteEndpoint", f"{own}2")
    assert not cloud.roles.may(role, "sagemaker:CreateEndpoint", own)
    month, deployment = ledger(cloud).allowance.month_id, ledger(cloud).identity.deployment_id
    record = arn("ssm", f"parameter/tritonup/{month}")
    assert not cloud.roles.may(role, "ssm:PutParameter", f"{record}/void_{deployment}_v1")
    assert not cloud.roles.may(role, "ssm:PutParameter", f"{record}/end_{'0' * 16}_v1")
    assert not cloud.roles.may(role, "ssm:DeleteParameter", None)

    spend(cloud, ledger(cloud).limits.budget_usd - 0.1)
    assert cloud.functions.tick() == [{"state": "gone", "reason": "budget"}]
    assert cloud.sagemaker.endpoints == {}
    spent = MonthRecord(ParameterStore(SageMakerApi(boto3.Session())), month).read(time.time())
    assert (spent.spent_usd, spent.reserved_usd) == (pytest.approx(13.9, abs=0.1), 0)


@pytest.mark.exhaustive
def test_an_update_that_the_budget_cannot_cover_passes_after_extend_and_keeps_the_spend(
    cloud, project
):
    project.up(STACK)
    spend(cloud, 13)
    write_scale_model(project.models, factor=3)

    result = project.pulumi("up", "--yes", "--stack", STACK, check=False)

    assert result.code != 0
    assert "An hour at the most replicas costs $1.47" in result.output
    assert "Still in force: its budget of $14.00" in result.output
    assert "Updating (" not in result.output
    assert "Traceback" not in result.output

    before = ledger(cloud)
    project.tritonup("extend", "--stack", STACK, "--add-usd", "6", "--by", "1h")
    extended = ledger(cloud).limits
    project.configure(STACK, idleTimeout="2h")

    project.up(STACK)

    after = ledger(cloud)
    assert (extended.budget_usd, extended.ttl) == (after.limits.budget_usd, after.limits.ttl)
    assert after.limits.budget_usd > before.limits.budget_usd
    assert (after.started, after.limits.idle_timeout) == (before.started, 7200)
    assert after.meter.accrued_usd >= 13


@pytest.mark.exhaustive
def test_the_preview_names_a_missing_permission_and_a_refused_create_costs_nothing(cloud, project):
    stored = dict(cloud.parameters.stored)
    cloud.denied.add("ssm:PutParameter")
    refused = project.pulumi("preview", "--stack", STACK, check=False)
    cloud.denied.clear()
    preview = project.pulumi("preview", "--stack", STACK)

    assert refused.code != 0 and "statement MonthlyBudget" in refused.output
    assert "Traceback" not in refused.output
    assert "Month: $100.00 of the $100.00" in preview.output
    assert cloud.parameters.stored == stored

    cloud.denied.add("sagemaker:CreateEndpoint")
    assert project.up(STACK, check=False).code != 0
    cloud.denied.clear()
    assert "Month: $100.00 of the $100.00" in project.pulumi("preview", "--stack", STACK).output
