"""A stack through the real Pulumi CLI. The tests share it."""

import json
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from tests.compat.releases import record_of
from tests.rig.aws.fixtures import beyond_the_documented_policy, needs_instances, sagemaker_project
from tests.rig.aws.iam import arn
from tests.rig.aws.provider_sagemaker import ROLE_IS_LATE
from tests.support.imports import witnessed
from tests.support.starting_files import StartingFiles
from tests.support.triton import wait_for, write_scale_model
from tritonup.client import connect

pytestmark = [pytest.mark.integration, needs_instances]
STACK = "sagemaker"
TOKEN = "hf_very-secret-token"
BROKEN = """import os
class TritonPythonModel:
    def initialize(self, args):
        raise RuntimeError("no weights for " + os.environ.get("HF_TOKEN", "me"))
    def execute(self, requests): ...
"""


@pytest.fixture(scope="module")
def project(cloud, tmp_path_factory):
    project = sagemaker_project(cloud, tmp_path_factory.mktemp("project"))
    project.start = StartingFiles(project, STACK)
    return project


@pytest.fixture
def vacant(cloud, project):
    """The shipped stack, of which nothing exists."""
    project.start.restore()
    if cloud.leftovers():
        project.destroy(STACK)


@pytest.fixture
def serving(cloud, project):
    """The shipped stack, deployed."""
    if project.start.restore() or not cloud.sagemaker.endpoints:
        project.up(STACK)


@pytest.fixture
def deployed(cloud, request):
    """An endpoint exists, with whichever release."""
    if not cloud.sagemaker.endpoints:
        request.getfixturevalue("serving")


from_nothing = pytest.mark.usefixtures("vacant")
while_serving = pytest.mark.usefixtures("serving")
while_deployed = pytest.mark.usefixtures("deployed")


def endpoint(cloud):
    (only,) = cloud.sagemaker.endpoints.values()
    return only


def archives(cloud):
    listing = cloud.client("s3").list_objects_v2(Bucket=endpoint(cloud).name)
    return [item["Key"] for item in listing["Contents"]]


def kinds(cloud, *wanted):
    return [kind for item in cloud.leftovers() if (kind := item.split()[0]) in wanted]


def scaled(outputs, model="scale"):
    with connect(outputs) as client:
        return client.infer(model, {"x": np.array([1], dtype=np.float32)})["y"][0]


def scaling(cloud):
    aws = cloud.client("application-autoscaling")
    (target,) = aws.describe_scalable_targets(ServiceNamespace="sagemaker")["ScalableTargets"]
    (policy,) = aws.describe_scaling_policies(ServiceNamespace="sagemaker")["ScalingPolicies"]
    assert policy["ResourceId"] == target["ResourceId"]
    return target, policy["TargetTrackingScalingPolicyConfiguration"]


@from_nothing
@pytest.mark.exhaustive
def test_a_vllm_model_and_a_zero_quota_are_refused_before_anything_is_created(cloud, project):
    project.configure(STACK, models=["smollm"])
    vllm = project.up(STACK, check=False)
    project.configure(STACK, models=["linear_regression_model"], instanceType="ml.g5.xlarge")
    quota = project.up(STACK, check=False)

    assert vllm.code != 0 and "your own ECR repository" in vllm.output
    assert quota.code != 0 and '"ml.g5.xlarge for endpoint usage"' in quota.output
    assert "Traceback" not in vllm.output + quota.output
    assert cloud.leftovers() == []


@from_nothing
@pytest.mark.exhaustive
def test_a_failed_create_shows_the_reason_and_the_log_and_leaves_nothing_billing(cloud, project):
    (write_scale_model(project.models) / "1/model.py").write_text(BROKEN)
    project.configure(STACK, models=["scale"])

    result = project.up(STACK, check=False)

    assert result.code != 0
    assert "FailureReason: The primary container" in result.output
    assert "RuntimeError: no weights for me" in result.output
    assert "unexpected state 'Failed'" in result.output  # The provider saw it before it went.
    assert "Traceback" not in result.output
    assert cloud.sagemaker.endpoints == {}
    assert "initErrors" in project.export(STACK)  # The next `up` has to get past that record.

    write_scale_model(project.models)
    project.up(STACK)
    assert scaled(project.outputs(STACK)) == 2
    assert kinds(cloud, "EndpointConfigs", "Models") == ["EndpointConfigs", "Models"]


@from_nothing
def test_the_shipped_stack_serves_the_linear_model_though_its_role_is_late(cloud, project):
    cloud.sagemaker.fail_next = ROLE_IS_LATE

    result = project.pulumi("up", "--yes", "--stack", STACK)

    preview = result.output.partition("Updating (")[0]
    assert "ml.g4dn.xlarge in us-east-1: $0.736 an hour" in preview
    assert "Worst case: $14.00" in preview
    assert "Triton's log shows that it found the GPU" in result.output
    answer = project.tritonup("infer", "linear_regression_model", "3", "--json", "--stack", STACK)
    assert json.loads(answer.stdout)["output"] == [[pytest.approx(7, abs=0.05)]]
    outputs, variant = project.outputs(STACK), endpoint(cloud).fleet.variant
    assert record_of("ee3d050")["outputs"]["sagemaker"].keys() <= outputs.keys()
    assert (outputs["endpointName"], outputs["hourlyUsd"]) == (endpoint(cloud).name, 0.736)
    assert outputs["engines"] == {"linear_regression_model": "NVIDIA's PyTorch backend"}
    assert variant["ModelDataDownloadTimeoutInSeconds"] == 1200
    assert variant["ContainerStartupHealthCheckTimeoutInSeconds"] == 1200
    assert kinds(cloud, "EndpointConfigs", "Models") == ["EndpointConfigs", "Models"]


@while_serving
def test_the_bucket_is_private_and_everything_is_tagged(cloud):
    live, s3, sagemaker = endpoint(cloud), cloud.client("s3"), cloud.client("sagemaker")
    bucket, group = {"Bucket": live.name}, f"/aws/sagemaker/Endpoints/{live.name}"
    (logs,) = cloud.client("logs").describe_log_groups(logGroupNamePrefix=group)["logGroups"]
    named = (
        f"model/{live.fleet.variant['ModelName']}",
        f"endpoint-config/{live.fleet.config_name}",
    )
    tag_sets = [
        s3.get_bucket_tagging(**bucket)["TagSet"],
        cloud.client("iam").list_role_tags(RoleName=f"{live.name}-model")["Tags"],
        cloud.client("logs").list_tags_log_group(logGroupName=group)["tags"],
        *(sagemaker.list_tags(ResourceArn=arn("sagemaker", name))["Tags"] for name in named),
    ]

    blocks = s3.get_public_access_block(**bucket)["PublicAccessBlockConfiguration"]
    assert list(blocks.values()) == [True] * 4
    assert "AES256" in str(s3.get_bucket_encryption(**bucket))
    assert logs["retentionInDays"] == 14
    assert all(live.tags["tritonup:deployment"] in str(tags) for tags in tag_sets)


@while_serving
def test_the_models_role_can_do_no_more_than_serve(cloud):
    name = endpoint(cloud).name

    def may(action, resource):
        return cloud.roles.may(f"{name}-model", action, resource)

    assert may("s3:GetObject", f"arn:aws:s3:::{name}/{archives(cloud)[0]}")
    assert not may("s3:GetObject", "arn:aws:s3:::another/releases/model.tar.gz")
    assert not may("s3:PutObject", None)
    assert not may("secretsmanager:GetSecretValue", arn("secretsmanager", "secret:other-abcdef"))
    assert not may("logs:PutLogEvents", arn("logs", "log-group:other:log-stream:x"))


@pytest.mark.exhaustive
@while_serving
def test_an_unchanged_release_is_neither_rebuilt_nor_uploaded(cloud, project):
    os.utime(project.models / "linear_regression_model/1/model.pt")
    cloud.calls.clear()

    with witnessed() as seen:
        project.up(STACK, "--expect-no-changes", env=seen.env)

    assert seen.slow["providers"] == {"boto3"}
    assert {call.action for call in cloud.calls} & {"s3:GET", "s3:HEAD"}
    assert not [call for call in cloud.calls if call.action in ("s3:PUT", "s3:POST")]


@while_serving
def test_an_update_keeps_the_name_and_brings_scaling_and_secrets(cloud, project):
    name, before = endpoint(cloud).name, archives(cloud)
    write_scale_model(project.models, factor=2)
    project.configure(STACK, models=["scale"], replicas=2, maxReplicas=3)
    project.set_secret(STACK, "env.HF_TOKEN", TOKEN)
    cloud.calls.clear()

    project.up(STACK)

    live, actions = endpoint(cloud), [call.action.partition(":")[2] for call in cloud.calls]
    steps = ["CreateEndpointConfig", "UpdateEndpoint", "InvokeEndpoint", "DeleteEndpointConfig"]
    assert [action for action in actions if action in steps] == steps
    assert (live.name, live.fleet.count, scaled(project.outputs(STACK))) == (name, 2, 2)
    assert len(archives(cloud)) == 1 and archives(cloud) != before
    target, tracking = scaling(cloud)
    assert (target["MinCapacity"], target["MaxCapacity"], tracking["TargetValue"]) == (2, 3, 600)
    assert TOKEN not in str(live.fleet.container)
    assert TOKEN not in project.log + project.export(STACK)
    assert beyond_the_documented_policy(cloud) == []


@while_serving
@pytest.mark.exhaustive
def test_a_rollback_fails_the_update_and_the_next_works_also_onto_another_type(cloud, project):
    write_scale_model(project.models, factor=2)
    project.configure(STACK, models=["scale"], replicas=2, maxReplicas=3)
    project.set_secret(STACK, "env.HF_TOKEN", TOKEN)
    project.up(STACK)
    before = project.outputs(STACK)
    (write_scale_model(project.models, "broken") / "1/model.py").write_text(BROKEN)
    project.configure(STACK, models=["broken"])

    result = project.up(STACK, check=False)

    assert result.code != 0
    assert "SageMaker rolled it back" in result.output
    assert "RuntimeError: no weights for [hidden]" in result.output  # So it had the token.
    assert endpoint(cloud).status == "InService"
    assert project.outputs(STACK) == before
    assert scaled(before) == 2

    write_scale_model(project.models, "tenfold", factor=10)
    project.configure(STACK, models=["scale", "tenfold"], instanceType="ml.g4dn.2xlarge")

    project.up(STACK)

    outputs = project.outputs(STACK)
    assert (scaled(outputs), scaled(outputs, "tenfold")) == (2, 10)
    assert [key.rpartition("/")[2] for key in archives(cloud)] == ["scale.tar.gz", "tenfold.tar.gz"]
    assert endpoint(cloud).fleet.container["MultiModelConfig"] == {"ModelCacheSetting": "Enabled"}
    assert scaling(cloud)[0]["ResourceId"].endswith("/variant/ml-g4dn-2xlarge")
    assert kinds(cloud, "EndpointConfigs", "Models") == ["EndpointConfigs", "Models"]
    assert TOKEN not in project.log + project.export(STACK)


@while_deployed
@pytest.mark.exhaustive
def test_a_destroy_in_another_account_forgets_nothing(project, monkeypatch):
    monkeypatch.setenv("MOTO_ACCOUNT_ID", "9" * 12)

    result = project.destroy(STACK, check=False)

    # Whichever of the AWS provider and tritonup's own is asked first.
    assert result.code != 0 and re.search("(not allowed:|credentials are for) 9{12}", result.output)


@while_deployed
def test_destroy_removes_everything_and_needs_no_models(cloud, project):
    shutil.rmtree(project.models)

    project.destroy(STACK)

    assert cloud.leftovers() == []
    assert beyond_the_documented_policy(cloud) == []


def kill_up_while_creating(cloud, project):
    command = ["pulumi", "up", "--yes", "--skip-preview", "--non-interactive", "--stack", STACK]
    up = psutil.Popen(command, cwd=project.path, env=project.env, stdout=subprocess.DEVNULL)
    wait_for(lambda: cloud.sagemaker.endpoints or up.poll() is not None, 300)
    for process in [up, *up.children(recursive=True)]:
        process.send_signal(signal.SIGKILL)
    up.wait()
    project.pulumi("cancel", "--yes", "--stack", STACK)  # Removes the lock.
    recorded = str(json.loads(project.export(STACK))["deployment"]["resources"])
    assert "sagemaker/model:Model" in recorded and "sagemaker/endpoint:Endpoint" not in recorded


@from_nothing
@pytest.mark.exhaustive
def test_destroy_waits_out_an_endpoint_that_a_killed_up_left_creating(cloud, project):
    write_scale_model(project.models)
    project.configure(STACK, models=["scale"])
    with ThreadPoolExecutor() as pool:
        with cloud.sagemaker.held():
            kill_up_while_creating(cloud, project)
            cloud.calls.clear()
            destroying = pool.submit(project.destroy, STACK)
            wait_for(
                lambda: destroying.done() or any("DeleteEndpoint" in c.action for c in cloud.calls)
            )
            assert endpoint(cloud).status == "Creating"
            assert kinds(cloud, "Roles", "Functions") == ["Roles", "Roles", "Functions"]
        destroying.result()

    assert cloud.leftovers() == []
