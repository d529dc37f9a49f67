"""One stack's life with the real Terraform AWS provider between Pulumi and the stand-in AWS."""

import json

import numpy as np
import pytest

from tests.rig.aws.fixtures import (
    beyond_the_documented_policy,
    needs_instances,
    running_cloud,
    sagemaker_project,
)
from tests.rig.aws.iam import ACCOUNT
from tests.rig.aws.ledger import endpoint, ledger, spend
from tests.rig.aws.terraform.kinds import KINDS
from tests.support.triton import write_scale_model
from tritonup import conda
from tritonup.client import connect

pytestmark = [
    pytest.mark.integration,
    pytest.mark.exhaustive,
    pytest.mark.timeout(3600),
    needs_instances,
    pytest.mark.skipif(
        not conda.client(), reason="the provider comes from conda-forge: install micromamba"
    ),
]
STACK = "sagemaker"
TOKEN = "hf_very-secret-token"
WEBHOOK = "http://127.0.0.1:9/secret-webhook"  # It refuses at once.
BROKEN = """class TritonPythonModel:
    def initialize(self, args):
        raise RuntimeError("no weights")
    def execute(self, requests): ...
"""


@pytest.fixture
def cloud(tmp_path_factory):
    with running_cloud(tmp_path_factory.mktemp("aws"), real_provider=True) as running:
        yield running


@pytest.fixture
def project(cloud, tmp_path):
    """With scaling, a Budget and a secret, the stack has every type of resource."""
    project = sagemaker_project(
        cloud, tmp_path, models=["scale"], maxReplicas=2, monthlyLimitUsd=1200
    )
    project.set_secret(STACK, "env.HF_TOKEN", TOKEN)
    project.set_secret(STACK, "notifyUrl", WEBHOOK)
    return project


def test_a_stack_is_created_updated_torn_down_created_again_and_destroyed(cloud, project):
    fail_to_create(cloud, project)
    create(cloud, project)
    preview_no_changes(project)
    update_the_release(cloud, project)
    change_the_instance_type(cloud, project)
    let_the_guard_tear_down(cloud)
    create_again(cloud, project)
    preview_no_changes(project)

    project.destroy(STACK)

    assert cloud.leftovers() == []
    assert beyond_the_documented_policy(cloud) == []
    assert cloud.enclosure.hosts and cloud.enclosure.strays == []


def fail_to_create(cloud, project):
    (write_scale_model(project.models) / "1/model.py").write_text(BROKEN)

    result = project.pulumi("up", "--yes", "--stack", STACK, check=False)

    assert result.code != 0 and "RuntimeError: no weights" in result.output
    assert "Worst case: $14.00" in result.output.partition("Updating (")[0]
    # The provider polls slowly. It must see the failure before tritonup deletes the endpoint.
    assert "unexpected state 'Failed'" in result.output
    assert cloud.sagemaker.endpoints == {}


def create(cloud, project):
    write_scale_model(project.models, factor=2)

    project.up(STACK)

    assert scaled(project) == 2
    assert scaled_variants(cloud) == ["ml-g4dn-xlarge"]
    assert [result["state"] for result in cloud.functions.tick()] == ["within limits"]
    state = project.export(STACK)
    assert aws_types(state) == set(KINDS)
    assert TOKEN not in project.log + state and WEBHOOK not in project.log + state


def preview_no_changes(project):
    project.pulumi("preview", "--expect-no-changes", "--stack", STACK)


def update_the_release(cloud, project):
    first = endpoint(cloud)
    spend(cloud, 3)
    write_scale_model(project.models, factor=3)
    # These update the Budget and the function, and replace the secret's version.
    project.configure(STACK, monthlyLimitUsd=1500, notifyUrl=None)
    project.set_secret(STACK, "env.HF_TOKEN", f"{TOKEN}-2")

    project.up(STACK)

    (budget,) = cloud.client("budgets").describe_budgets(AccountId=ACCOUNT)["Budgets"]
    function = cloud.client("lambda").get_function(FunctionName=f"{first.name}-guard")
    secret = cloud.client("secretsmanager").get_secret_value(SecretId=first.name)
    assert float(budget["BudgetLimit"]["Amount"]) == 1500
    assert WEBHOOK not in str(function) and f"{TOKEN}-2" in secret["SecretString"]
    assert scaled(project) == 3
    assert endpoint(cloud) is first
    assert ledger(cloud).meter.accrued_usd >= 3  # The provider left the guard's tags alone.
    assert (count(cloud, "Models"), count(cloud, "EndpointConfigs")) == (1, 1)


def change_the_instance_type(cloud, project):
    first = endpoint(cloud)
    project.configure(STACK, instanceType="ml.g4dn.2xlarge")

    project.up(STACK)

    assert scaled(project) == 3
    assert endpoint(cloud) is first and first.fleet.variant["InstanceType"] == "ml.g4dn.2xlarge"
    assert scaled_variants(cloud) == ["ml-g4dn-2xlarge"]
    assert (count(cloud, "Models"), count(cloud, "EndpointConfigs")) == (1, 1)


def let_the_guard_tear_down(cloud):
    spend(cloud, ledger(cloud).limits.budget_usd)

    assert cloud.functions.tick() == [{"state": "gone", "reason": "budget"}]

    assert cloud.sagemaker.endpoints == {}


def create_again(cloud, project):
    write_scale_model(project.models, "tenfold", factor=10)
    project.configure(STACK, models=["scale", "tenfold"])

    result = project.up(STACK)

    assert "starts a new budget" in result.output
    assert (scaled(project), scaled(project, "tenfold")) == (3, 10)
    assert scaled_variants(cloud) == ["ml-g4dn-2xlarge"]
    assert [result["state"] for result in cloud.functions.tick()] == ["within limits"]


def scaled(project, model="scale"):
    with connect(project.outputs(STACK)) as client:
        return client.infer(model, {"x": np.array([1], dtype=np.float32)})["y"][0]


def scaled_variants(cloud):
    """The variants that have a scaling target, each of which must have a policy."""
    aws, namespace = cloud.client("application-autoscaling"), {"ServiceNamespace": "sagemaker"}
    found = aws.describe_scalable_targets(**namespace)["ScalableTargets"]
    targets = [target["ResourceId"] for target in found]
    policies = aws.describe_scaling_policies(**namespace)["ScalingPolicies"]
    assert [policy["ResourceId"] for policy in policies] == targets
    return [target.rpartition("/")[2] for target in targets]


def count(cloud, kind):
    return sum(item.startswith(f"{kind} ") for item in cloud.leftovers())


def aws_types(state):
    resources = json.loads(state)["deployment"]["resources"]
    return {resource["type"] for resource in resources if resource["type"].startswith("aws:")}
