"""The stand-in's one URL: it checks permissions, answers what it can, and asks moto the rest."""

import json
import re

from werkzeug.wrappers import Request, Response

from tests.rig.aws import catalog, runtime
from tests.rig.aws.iam import AWS_ITSELF, Call, Failure
from tests.rig.aws.mends import ask_moto
from tests.rig.aws.operations import action_of, operation_of, resource_of

_CREDENTIAL = re.compile(r"Credential=(\w+)/\d+/([\w-]+)/([\w-]+)/aws4_request")
_INVOCATION = re.compile(r"/endpoints/([^/]+)/invocations(-response-stream)?")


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
        return answer(environ, start_response)

    def _answer(self, request):
        signed = _CREDENTIAL.search(request.headers.get("Authorization", ""))
        if not signed:
            raise Failure("MissingAuthenticationTokenException", "The request is unsigned.", 403)
        key, region, service = signed.groups()
        invocation = _INVOCATION.fullmatch(request.path) if service == "sagemaker" else None
        if invocation:
            operation, arguments = "InvokeEndpoint", {"EndpointName": invocation[1]}
        else:
            operation, arguments = operation_of(service, request)
        resource = resource_of(service, region, request.path, arguments)
        call = Call(key, region, action_of(service, operation), resource)
        cloud = self._cloud
        if key != AWS_ITSELF:
            cloud.calls.append(call)
        closed = region in cloud.closed_regions and key != AWS_ITSELF
        if closed or not cloud.roles.permits(key, call.action, resource):
            message = f"User is not authorized to perform: {call.action} on resource: {resource}"
            raise Failure("AccessDeniedException", message, 403)
        if invocation:
            endpoint = cloud.sagemaker.find(region, invocation[1])
            return runtime.invoke(cloud, endpoint, invocation[1], request, bool(invocation[2]))
        handler = getattr(self._owner(service), operation, None)
        answer = handler(call, arguments) if handler else None
        return ask_moto(call, request) if answer is None else answer

    def _owner(self, service):
        """What answers those of the service's operations that moto gets wrong or lacks."""
        cloud = self._cloud
        if service in catalog.SERVICES:
            return catalog.Catalog(cloud)
        return {
            "application-autoscaling": cloud.scaling,
            "budgets": cloud.budgets,
            "sagemaker": cloud.sagemaker,
            "sns": cloud.functions,
            "ssm": cloud.parameters,
        }.get(service)
