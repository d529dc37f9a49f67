"""What a request asks for, and of which resource, in the terms of IAM."""

import io
import json
import re
from urllib.parse import parse_qsl

from tests.rig.aws.iam import ACCOUNT, arn
from tests.rig.aws.parameters import parameter_arn

_IAM_SERVICES = {"monitoring": "cloudwatch"}
_IAM_ACTIONS = {
    "budgets:DescribeBudget": "budgets:ViewBudget",
    **{f"budgets:{verb}Budget": "budgets:ModifyBudget" for verb in ("Create", "Update", "Delete")},
}
_ARNS = ("ResourceArn", "ResourceARN", "resourceArn", "SecretId", "SubscriptionArn", "TopicArn")
# For each service, the arguments that name a resource, and how its ARN then ends.
_NAMES = {
    "events": {"Name": "rule/{}", "Rule": "rule/{}"},
    "iam": {"RoleName": "role/{}"},
    "logs": {"logGroupName": "log-group:{}"},
    "sagemaker": {
        "EndpointName": "endpoint/{}",
        "EndpointConfigName": "endpoint-config/{}",
        "ModelName": "model/{}",
    },
    "secretsmanager": {"Name": "secret:{}"},
    "sns": {"Name": "{}"},
}


def operation_of(service, request):
    """Its name, and its arguments."""
    if service == "s3":  # Its operations, and Lambda's, are told apart by method and path.
        return request.method, {}
    body = request.get_data()
    request.environ["wsgi.input"] = io.BytesIO(body)  # For moto.
    if service == "lambda":
        return request.method, json.loads(body or b"{}")
    if target := request.headers.get("X-Amz-Target"):
        return target.rpartition(".")[2], json.loads(body or b"{}")
    if "/operation/" in request.path:
        return request.path.rpartition("/")[2], {}
    form = dict(parse_qsl(body.decode()))
    return form.get("Action", request.path), form


def action_of(service, operation):
    action = f"{_IAM_SERVICES.get(service, service)}:{operation}"
    return _IAM_ACTIONS.get(action, action)


def resource_of(service, region, path, arguments):
    """An ARN, or None where the stand-in cannot tell."""
    if tagged := re.fullmatch(r"/(?:v20180820|2017-03-31)/tags/(arn:.+)", path):
        return tagged[1]
    if service == "s3":
        return f"arn:aws:s3:::{path.lstrip('/')}"
    if service == "lambda":
        in_path = re.search(r"/functions/(?:arn:[^/]*:function:)?([^/]+)", path)
        name = in_path[1] if in_path else arguments.get("FunctionName")
        return name and arn(service, f"function:{name}", region)
    if service == "ssm":  # A listing is judged by its path, and not by what it finds.
        return parameter_arn(arguments.get("Name") or arguments["Path"], region)
    for key in _ARNS:
        if str(arguments.get(key)).startswith("arn:"):
            return arguments[key]
    budget = arguments.get("Budget") or arguments.get("NewBudget") or arguments
    if name := budget.get("BudgetName"):
        return f"arn:aws:budgets::{ACCOUNT}:budget/{name}"
    for key, ending in _NAMES.get(service, {}).items():
        if key in arguments:
            return arn(service, ending.format(arguments[key]), "" if service == "iam" else region)
    return None
