"""moto, mended where the real provider would notice that it is not AWS."""

import io
import json
import re
from xml.etree import ElementTree

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.s3.models import s3_backends
from werkzeug.wrappers import Response

from tests.rig.aws.iam import ACCOUNT

_MOTO = DomainDispatcherApplication(create_backend_app)


def ask_moto(call, request):
    """A WSGI application that answers the request."""
    if call.action in ("sagemaker:DescribeModel", "sagemaker:DescribeEndpointConfig"):
        return _without_empty_parts(Response.from_app(_MOTO, request.environ))
    if call.action == "s3:PUT" and re.fullmatch(r"/[^/]+/?\?", request.full_path):
        return _create_bucket(request)
    return _MOTO


def _without_empty_parts(response):
    """The provider takes an empty `VpcConfig` for a setting, and replaces what has it."""
    fields = json.loads(response.get_data())
    response.set_data(json.dumps({name: value for name, value in fields.items() if value}))
    response.headers.remove("x-amz-crc32")
    return response


def _create_bucket(request):
    """moto drops the tags."""
    body = request.get_data()
    response = Response.from_app(_MOTO, request.environ | {"wsgi.input": io.BytesIO(body)})
    found = ElementTree.fromstring(body).iterfind("{*}Tags/{*}Tag") if body else ()
    tags = {tag.findtext("{*}Key"): tag.findtext("{*}Value") for tag in found}
    if tags and response.status_code == 200:
        s3_backends[ACCOUNT]["aws"].put_bucket_tagging(request.path.strip("/"), tags)
    return response
