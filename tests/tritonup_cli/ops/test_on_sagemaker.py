"""The commands on an endpoint of the stand-in AWS, which keep to the documented policy."""

import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.rig.aws.deployer import Deployer
from tests.rig.aws.fixtures import beyond_the_documented_policy, cloud, sagemaker_project
from tests.rig.aws.iam import REGION
from tests.support.triton import write_scale_model
from tests.tritonup_cli.guard.schedule import Schedule
from tests.tritonup_cli.ops.support import TOKEN, as_json, refusal, running
from tritonup.targets.sagemaker.endpoint import log_group

__all__ = ["cloud"]
pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def project(cloud, tmp_path_factory):
    project = sagemaker_project(cloud, tmp_path_factory.mktemp("ops"), models=["scale"])
    project.configure("sagemaker", env={"HF_TOKEN": TOKEN})
    for version in (1, 2):
        write_scale_model(project.models, version=version)
    return project


@pytest.fixture
def site(cloud, project):
    """Made without Pulumi, which is slow here, and so given its outputs by an import."""
    cloud.sagemaker.boots = False
    deployer = Deployer(cloud, project.models, models=["scale"], ttl="3h")
    deployer.configure()
    deployer.admit()
    deployer.begin()
    deployer.watch()
    Schedule(cloud, deployer.name).ran()
    outputs = {
        "endpointName": deployer.name,
        "region": REGION,
        "deploymentId": deployer.identity.deployment_id,
        "logGroup": log_group(deployer.name),
        "release": deployer.release.id,
        "models": ["scale"],
        "engines": deployer.serving.engines,
    }
    urn = f"urn:pulumi:sagemaker::{project.name}::pulumi:pulumi:Stack::{project.name}-sagemaker"
    root = {"urn": urn, "type": "pulumi:pulumi:Stack", "outputs": outputs}
    state = {"version": 3, "deployment": {"resources": [root]}}
    project.pulumi("stack", "import", input=json.dumps(state))
    cloud.calls.clear()
    yield SimpleNamespace(project=project, deployer=deployer, group=outputs["logGroup"])
    refused = beyond_the_documented_policy(cloud)
    deployer.endpoint.delete(print)
    assert refused == []


def test_status_has_cloudwatchs_figures_and_the_tags_spend(cloud, site):
    when = datetime.now(UTC) - timedelta(minutes=4)
    for namespace, name, values in (
        ("AWS/SageMaker", "Invocations", [400, 200]),
        ("AWS/SageMaker", "Invocation5XXErrors", [30]),
        ("AWS/SageMaker", "ModelLatency", [10_000, 30_000]),
        ("/aws/sagemaker/Endpoints", "GPUUtilization", [40, 60]),
    ):
        point = {"MetricName": name, "Dimensions": site.deployer.live.dimensions, "Timestamp": when}
        data = [point | {"Value": value} for value in values]
        cloud.client("cloudwatch").put_metric_data(Namespace=namespace, MetricData=data)
    report = as_json(site.project, "status")
    figures = [
        report["endpoint"][k] for k in ("requestsPerSecond", "failuresPerSecond", "computeMs")
    ]
    assert figures == [2, 0.1, 20]
    assert report["gpus"][0]["utilization"] == 0.5
    assert [(m["name"], m["versions"]) for m in report["models"]] == [("scale", ["2"])]
    assert (report["spend"]["hourlyUsd"], report["spend"]["cause"]) == (0.736, "ttl")
    assert report["spend"]["secondsLeft"] == pytest.approx(3 * 3600, abs=600)
    assert report["guard"] == "working"


def test_logs_follow_every_instance_and_show_a_late_event_once(cloud, site):
    aws = cloud.client("logs")

    def log(stream, *messages, age=0):
        events = [{"timestamp": int((time.time() - age) * 1000), "message": m} for m in messages]
        aws.put_log_events(logGroupName=site.group, logStreamName=stream, logEvents=events)

    for stream in ("one", "two"):
        aws.create_log_stream(logGroupName=site.group, logStreamName=stream)
    log("one", "too old", age=7300)
    log("two", "hours ago", age=7200)
    log("one", f"\x1b]0;{TOKEN}")
    with running(site.project, "logs", "--follow", "--lines", 2) as logs:
        logs.shows("[hidden]")
        log("one", "new")
        logs.shows("new")
        log("two", "late", age=10)
        logs.shows("late")
        assert logs.output.splitlines() == ["hours ago", "\\x1b]0;[hidden]", "new", "late"]


@pytest.mark.parametrize("command", ["tunnel", "monitor"])
def test_what_needs_a_port_names_the_way_that_works(site, command):
    assert "A SageMaker endpoint has no port" in refusal(site.project, command)


def test_a_deleted_endpoint_is_gone(site):
    site.deployer.endpoint.delete(print)
    report = as_json(site.project, "status", code=1)
    assert (report["health"], report["spend"]) == ("gone", None)
