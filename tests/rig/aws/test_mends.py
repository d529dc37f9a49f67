"""What the stand-in adds to moto, so that the real provider can work against it."""

import contextlib

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from moto.sagemaker.models import sagemaker_backends

from tests.rig.aws.fixtures import beyond_the_documented_policy
from tests.rig.aws.iam import ACCOUNT, REGION, arn

TAGS = [{"Key": "owner", "Value": "me"}]
TARGET = {
    "ServiceNamespace": "sagemaker",
    "ResourceId": "endpoint/missing/variant/one",
    "ScalableDimension": "sagemaker:variant:DesiredInstanceCount",
}


@pytest.fixture(scope="module")
def deployer(cloud):
    return boto3.Session()


def test_a_description_leaves_out_what_was_never_set(cloud):
    aws, named = cloud.client("sagemaker"), {"EndpointConfigName": "plain"}
    variant = {"VariantName": "one", "ModelName": "model", "InstanceType": "ml.g4dn.xlarge"}
    sagemaker_backends[ACCOUNT][REGION].create_model("model", "role", {}, None, None, None)

    aws.create_endpoint_config(**named, ProductionVariants=[variant])

    found = aws.describe_endpoint_config(**named)
    assert found["ProductionVariants"] == [variant] and "DataCaptureConfig" not in found


def test_a_bucket_keeps_the_tags_that_it_was_created_with(cloud):
    s3 = cloud.client("s3")

    s3.create_bucket(Bucket="tagged", CreateBucketConfiguration={"Tags": TAGS})

    assert s3.get_bucket_tagging(Bucket="tagged")["TagSet"] == TAGS


def test_a_budget_has_tags_and_subscribers_and_can_be_updated(cloud):
    aws, named = cloud.client("budgets"), {"AccountId": ACCOUNT, "BudgetName": "monthly"}
    budget = {"BudgetName": "monthly", "BudgetType": "COST", "TimeUnit": "MONTHLY"}
    rule = {"NotificationType": "ACTUAL", "ComparisonOperator": "GREATER_THAN", "Threshold": 100}
    subscribers = [{"SubscriptionType": "SNS", "Address": arn("sns", "alerts")}]
    low, high = ({"BudgetLimit": {"Amount": usd, "Unit": "USD"}} for usd in ("5", "9"))

    aws.create_budget(AccountId=ACCOUNT, Budget=budget | low, ResourceTags=TAGS)
    aws.create_notification(**named, Notification=rule, Subscribers=subscribers)
    aws.update_budget(AccountId=ACCOUNT, NewBudget=budget | high)

    tags = aws.list_tags_for_resource(ResourceARN=f"arn:aws:budgets::{ACCOUNT}:budget/monthly")
    found = aws.describe_subscribers_for_notification(**named, Notification=rule)
    assert (tags["ResourceTags"], found["Subscribers"]) == (TAGS, subscribers)
    assert aws.describe_budget(**named)["Budget"]["BudgetLimit"]["Amount"] == "9"


def test_scaling_needs_a_variant_in_service_and_reports_what_is_missing_as_aws_does(cloud):
    aws = cloud.client("application-autoscaling")

    with pytest.raises(aws.exceptions.ValidationException, match="not in service"):
        aws.register_scalable_target(**TARGET, MinCapacity=1, MaxCapacity=2)
    with pytest.raises(aws.exceptions.ObjectNotFoundException):
        aws.deregister_scalable_target(**TARGET)
    with pytest.raises(aws.exceptions.ObjectNotFoundException):
        aws.delete_scaling_policy(**TARGET, PolicyName="missing")


@pytest.mark.parametrize(
    ("service", "operation", "argument", "value"),
    [
        ("events", "describe_rule", "Name", "{}"),
        ("events", "list_tags_for_resource", "ResourceARN", arn("events", "rule/{}")),
        ("lambda", "get_function", "FunctionName", "{}"),
        ("lambda", "get_policy", "FunctionName", arn("lambda", "function:{}")),
        ("logs", "list_tags_for_resource", "resourceArn", arn("logs", "log-group:/aws/lambda/{}")),
        ("secretsmanager", "create_secret", "Name", "{}"),
        ("sns", "create_topic", "Name", "{}"),
    ],
)
def test_the_check_of_the_policy_tells_our_resources_from_others(
    cloud, deployer, service, operation, argument, value
):
    call = getattr(deployer.client(service), operation)
    cloud.calls.clear()

    for name in ("tritonup-one", "another"):
        with contextlib.suppress(ClientError):
            call(**{argument: value.format(name)})

    (refused,) = beyond_the_documented_policy(cloud)
    assert "another" in refused


def test_parameters_have_awss_limits_and_are_judged_by_name_or_path(cloud, deployer):
    once = Config(retries={"total_max_attempts": 1})
    ssm = deployer.client("ssm", "eu-north-1", config=once)
    cloud.calls.clear()

    def refusal(name, value="1"):
        with pytest.raises(ClientError) as error:
            ssm.put_parameter(Name=name, Value=value, Type="String", Tier="Standard")
        return error.value.response["Error"]["Code"]

    assert ssm.put_parameter(Name="/tritonup/a/b", Value="1", Type="String")["Tier"] == "Advanced"
    assert refusal("/another/a:b") == refusal("/tritonup/c", "1" * 4097) == "ValidationException"
    pages = list(ssm.get_paginator("get_parameters_by_path").paginate(Path="/tritonup/a"))
    assert [len(page["Parameters"]) for page in pages] == [0, 1]
    (refused,) = beyond_the_documented_policy(cloud)
    assert "parameter/another/" in refused
