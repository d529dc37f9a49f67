"""How `DescribeEndpoint` is metered, from answers that botocore holds to the service's model."""

from datetime import UTC, datetime

import boto3
import pytest
from botocore.stub import Stubber

from tests.tritonup.guard.support import T0
from tritonup.targets.sagemaker.guard.endpoints import SageMakerApi

ARN = "arn:aws:sagemaker:us-east-1:123456789012:endpoint/e"
WHEN = datetime.fromtimestamp(T0, UTC)


@pytest.fixture
def aws():
    return SageMakerApi(boto3.Session("key", "secret", region_name="us-east-1"))


def described(aws, status, pending_config, configs):
    variant = {"VariantName": "v", "InstanceType": "ml.g4dn.xlarge", "InitialInstanceCount": 1}
    endpoint = {"EndpointName": "e", "EndpointArn": ARN, "EndpointConfigName": "first"}
    endpoint |= {"EndpointStatus": status, "CreationTime": WHEN, "LastModifiedTime": WHEN}
    endpoint["PendingDeploymentSummary"] = {"EndpointConfigName": pending_config}
    dated = {"ResponseMetadata": {"HTTPHeaders": {"date": "Fri, 15 Jan 2027 08:00:00 GMT"}}}
    with Stubber(aws.client("sagemaker")) as stub:
        stub.add_response("describe_endpoint", endpoint | dated)
        stub.add_response("list_tags", {"Tags": []})
        for name in configs:
            config = {"EndpointConfigName": name, "EndpointConfigArn": ARN, "CreationTime": WHEN}
            stub.add_response(
                "describe_endpoint_config", config | {"ProductionVariants": [variant]}
            )
        return aws.endpoint("e")


@pytest.mark.parametrize(
    ("status", "pending", "instances"), [("Creating", "first", 1), ("Updating", "second", 2)]
)
def test_a_create_is_one_fleet_and_an_update_is_two(aws, status, pending, instances):
    endpoint = described(aws, status, pending, ["first", pending])
    assert endpoint.instances == {"ml.g4dn.xlarge": instances}


def test_the_time_is_that_of_awss_latest_answer(aws):
    described(aws, "Creating", "first", ["first"])
    assert aws.now() == pytest.approx(T0, abs=3600)
