"""`InvokeEndpoint` and `InvokeEndpointWithResponseStream`."""

import struct
import zlib

from werkzeug.wrappers import Response

from tests.rig.aws.fleet import model_error
from tests.rig.aws.iam import ACCOUNT, Failure
from tests.rig.aws.instance import HTTP_PORT, SAGEMAKER_PORT

MOST_BYTES = 6_291_456
_TARGET = "X-Amzn-SageMaker-Target-Model"


def invoke(cloud, endpoint, name, request, streaming):
    body = request.get_data()
    if endpoint is None or endpoint.fleet.instance is None or not endpoint.serves:
        raise Failure("ValidationError", f"Endpoint {name} of account {ACCOUNT} not found.")
    if len(body) > MOST_BYTES:
        raise Failure("ValidationError", "Request has oversized body.", 413)
    fleet, target = endpoint.fleet, request.headers.get(_TARGET)
    if fleet.instance.multi_model != bool(target) or (streaming and target):
        raise Failure("ValidationError", f"{_TARGET} is for, and needed by, multi-model endpoints.")
    cloud.client("cloudwatch", endpoint.region).put_metric_data(
        Namespace="AWS/SageMaker",
        MetricData=[{"MetricName": "Invocations", "Value": 1, "Dimensions": endpoint.dimensions}],
    )
    headers = {k: v for k, v in request.headers if k.lower() in ("content-type", _TARGET.lower())}
    try:
        path, port = _route(cloud, fleet, target)
        response = fleet.instance.ask("POST", path, body, headers, port=port)
        if response.status != 200:
            raise model_error(response.status, response.read())
    except OSError as error:
        raise model_error(0, f"The container gave no answer: {error}".encode()) from None
    finally:
        fleet.ship_log()
    if streaming:
        return Response(_parts(response), content_type="application/vnd.amazon.eventstream")
    with response:
        return Response(response.read(), content_type=response.headers.get("Content-Type"))


def _route(cloud, fleet, target):
    if target:
        try:
            return fleet.load(target).result(cloud.sagemaker.load_seconds), SAGEMAKER_PORT
        except TimeoutError:
            raise Failure("ModelNotReadyException", f"{target} is still loading.", 429) from None
    environment = fleet.instance.environment
    kind = environment.get("SAGEMAKER_TRITON_INFERENCE_TYPE", "infer")
    if kind == "infer":
        return "/invocations", SAGEMAKER_PORT
    return f"/v2/models/{environment['SAGEMAKER_TRITON_DEFAULT_MODEL_NAME']}/{kind}", HTTP_PORT


def _parts(response):
    """AWS's event stream. A part can end anywhere, so these are small."""
    fields = {
        ":message-type": "event",
        ":event-type": "PayloadPart",
        ":content-type": "application/octet-stream",
    }
    headers = b"".join(
        struct.pack(">B", len(name))
        + name.encode()
        + struct.pack(">BH", 7, len(text))
        + text.encode()
        for name, text in fields.items()
    )
    with response:
        while payload := response.read1(50):
            prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
            message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
            yield message + struct.pack(">I", zlib.crc32(message))
