"""What it takes to deploy the guard as a Lambda function."""

from typing import Any

from tritonup.guard import bundle
from tritonup.targets.sagemaker.guard import aws_handler, month_store
from tritonup.targets.sagemaker.guard.endpoints import budget_name as budget_name

# It never changes: an update sets the handler and the code in two calls, and can fail between them.
HANDLER = "tritonup.guard.aws_handler.handler"
RUNTIME = "python3.13"
MEMORY_MB = 256
TIMEOUT_SECONDS = 300
SCHEDULE = "rate(1 minute)"
_MODULES = ("aws_handler", "endpoint_tags", "endpoints", "last_words", "month_store")


def package() -> bytes:
    own = (f"targets/sagemaker/guard/{name}" for name in _MODULES)
    entry = f"from {aws_handler.__name__} import handler\n".encode()
    return bundle.pack(["guard/budget_alert", *own], {"tritonup/guard/aws_handler.py": entry})


def environment(
    *, endpoint_name: str, deployment_id: str, notify_url: str | None = None
) -> dict[str, str]:
    variables = {
        aws_handler.ENDPOINT_VARIABLE: endpoint_name,
        aws_handler.DEPLOYMENT_VARIABLE: deployment_id,
    }
    return variables | ({aws_handler.NOTIFY_VARIABLE: notify_url} if notify_url else {})


def policy(
    *,
    endpoint_arn: str,
    deployment_id: str,
    log_group_arn: str,
    month: tuple[str, str] | None = None,
) -> dict[str, Any]:
    """The policy of the function's role. It can delete nothing but this one endpoint.

    `month` is the id and the region of the stack's monthly record, if it has one.
    """
    _, partition, _, region, account, _ = endpoint_arn.split(":", 5)
    on_endpoint = ("AddTags", "DeleteEndpoint", "DescribeEndpoint", "ListTags")
    allowed = {
        endpoint_arn: [f"sagemaker:{action}" for action in on_endpoint],
        f"arn:{partition}:sagemaker:{region}:{account}:endpoint-config/*": [
            "sagemaker:DescribeEndpointConfig"
        ],
        f"arn:{partition}:budgets::{account}:budget/{budget_name(deployment_id)}": [
            "budgets:ViewBudget"
        ],
        f"{log_group_arn.removesuffix(':*')}:*": ["logs:CreateLogStream", "logs:PutLogEvents"],
        # These have no ARNs that are known beforehand. SageMaker deletes an autoscaled endpoint
        # only for a caller who may deregister it.
        "*": [
            "application-autoscaling:DeregisterScalableTarget",
            "application-autoscaling:DescribeScalableTargets",
            "cloudwatch:GetMetricStatistics",
        ],
    }
    if month:
        endings = month_store.endings_pattern(month[0], deployment_id)
        allowed[f"arn:{partition}:ssm:{month[1]}:{account}:{endings}"] = ["ssm:PutParameter"]
    return {
        "Version": "2012-10-17",
        "Statement": [
            {"Effect": "Allow", "Action": actions, "Resource": resource}
            for resource, actions in allowed.items()
        ],
    }
