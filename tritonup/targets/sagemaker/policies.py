"""The IAM documents of a deployment."""

from typing import Any

from tritonup.targets.sagemaker.account import Account
from tritonup.targets.sagemaker.endpoint import log_group
from tritonup.targets.sagemaker.images import EndpointImage
from tritonup.targets.sagemaker.store import ROOT

Document = dict[str, Any]


def trust(service: str) -> Document:
    """Lets an AWS service assume a role."""
    return _document({"Principal": {"Service": service}, "Action": "sts:AssumeRole"})


def execution(account: Account, name: str, image: EndpointImage) -> Document:
    """All that the endpoint and its models may do. Its bucket and secret share its `name`."""
    bucket = f"arn:{account.partition}:s3:::{name}"
    logs = account.arn("logs", f"log-group:{log_group(name)}")
    repository = Account(image.registry, account.region).arn(
        "ecr", f"repository/{image.repository}"
    )
    pull = ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
    write = ["CreateLogGroup", "CreateLogStream", "DescribeLogStreams", "PutLogEvents"]
    return _document(
        {"Action": "s3:GetObject", "Resource": f"{bucket}/{ROOT}*"},
        {"Action": "s3:ListBucket", "Resource": bucket},
        {"Action": pull, "Resource": repository},
        {"Action": [f"logs:{action}" for action in write], "Resource": [logs, f"{logs}:*"]},
        # Secrets Manager ends an ARN with six characters of its own.
        {
            "Action": "secretsmanager:GetSecretValue",
            "Resource": account.arn("secretsmanager", f"secret:{name}-??????"),
        },
        # These two have no resource that a policy could name.
        {"Action": ["cloudwatch:PutMetricData", "ecr:GetAuthorizationToken"], "Resource": "*"},
    )


def budget_alerts(account: Account, topic_arn: str) -> Document:
    """Lets this account's Budgets publish to a topic."""
    return _document(
        {
            "Principal": {"Service": "budgets.amazonaws.com"},
            "Action": "SNS:Publish",
            "Resource": topic_arn,
            "Condition": {
                "StringEquals": {"aws:SourceAccount": account.id},
                "ArnLike": {"aws:SourceArn": f"arn:{account.partition}:budgets::{account.id}:*"},
            },
        }
    )


def _document(*allowed: Document) -> Document:
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **one} for one in allowed]}
