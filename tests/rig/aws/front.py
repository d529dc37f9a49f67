"""The stand-in's one URL: it checks permissions, answers what it can, and asks moto the rest."""

import io
import json
import re
from urllib.parse import parse_qsl

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.wrappers import Request, Response

from tests.rig.aws import catalog, runtime
from tests.rig.aws.iam import ACCOUNT, AWS_ITSELF, Call, Failure, arn

_CREDENTIAL = re.compile(r"Credential=(\w+)/\d+/([\w-]+)/([\w-]+)/aws4_request")
_INVOCATION = re.compile(r"/endpoints/([^/]+)/invocations(-response-stream)?")
_IAM_SERVICES = {"monitoring": "cloudwatch"}
_IAM_ACTIONS = {
    "budgets:DescribeBudget": "budgets:ViewBudget",
    **{f"budgets:{verb}Budget": "budgets:ModifyBudget" for verb in ("Create", "Update", "Delete")},
}
_MOTO = DomainDispatcherApplication(create_backend_app)


class Front:
    def __init__(self, cloud):
        self._cloud = cloud

    def __call__(self, environ, start_response):
        request = Request(environ)
        try:
            answer = self._answer(request)
        except Failure as failure:
            body = {"__type": failure.code, "Message": str(failure), **failure.fields}
            headers = {"x-amzn-ErrorType": failure.code}
            answer = Response(json.dumps(body), failure.status, headers, "application/json")
        if isinstance(answer, dict):
            answer = Response(json.dumps(answer), content_type="application/x-amz-json-1.1")
        return (_MOTO if answer is None else answer)(environ, start_response)

    def _answer(self, request):
        signed = _CREDENTIAL.search(request.headers.get("Authorization", ""))
        if not signed:
            raise Failure("MissingAuthenticationTokenException", "The request is unsigned.", 403)
        key, region, service = signed.groups()
        invocation = _INVOCATION.fullmatch(request.path) if service == "sagemaker" else None
        if invocation:
            operation, arguments = "InvokeEndpoint", {"EndpointName": invocation[1]}
        else:
            operation, arguments = _operation(service, request)
        action = f"{_IAM_SERVICES.get(service, service)}:{operation}"
        resource = _resource(service, region, request, arguments)
        call = Call(key, region, _IAM_ACTIONS.get(action, action), resource)
        cloud = self._cloud
        if key != AWS_ITSELF:
            cloud.calls.append(call)
        if not cloud.roles.permits(key, call.action, resource):
            message = f"User is not authorized to perform: {call.action} on resource: {resource}"
            raise Failure("AccessDeniedException", message, 403)
        if invocation:
            endpoint = cloud.sagemaker.find(region, invocation[1])
            return runtime.invoke(cloud, endpoint, invocation[1], request, bool(invocation[2]))
        owner = {"sagemaker": cloud.sagemaker, "sns": cloud.functions, "budgets": cloud.functions}
        owner = catalog.Catalog(cloud) if service in catalog.SERVICES else owner.get(service)
        handler = getattr(owner, operation, None)
        return handler(call, arguments) if handler else None


def _operation(service, request):
    if service in ("s3", "lambda"):  # Their operations are told apart by method and path.
        return request.method, {}
    body = request.get_data()
    request.environ["wsgi.input"] = io.BytesIO(body)  # For moto.
    if target := request.headers.get("X-Amz-Target"):
        return target.rpartition(".")[2], json.loads(body or b"{}")
    if "/operation/" in request.path:
        return request.path.rpartition("/")[2], {}
    form = dict(parse_qsl(body.decode()))
    return form.get("Action", request.path), form


def _resource(service, region, request, arguments):
    if service == "s3":
        return f"arn:aws:s3:::{request.path.lstrip('/')}"
    for name in ("ResourceArn", "SecretId", "TopicArn"):
        if str(arguments.get(name)).startswith("arn:"):
            return arguments[name]
    if name := arguments.get("BudgetName"):
        return f"arn:aws:budgets::{ACCOUNT}:budget/{name}"
    if name := arguments.get("RoleName"):
        return arn("iam", f"role/{name}", region="")
    kinds = {
        "EndpointName": "endpoint/",
        "EndpointConfigName": "endpoint-config/",
        "ModelName": "model/",
        "logGroupName": "log-group:",
    }
    named = (prefix + arguments[key] for key, prefix in kinds.items() if key in arguments)
    return next((arn(service, name, region) for name in named), None)
