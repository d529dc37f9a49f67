"""What a release says about itself, recorded in its proof so that asking never wakes the GPU."""

import base64
import json
from collections.abc import Iterable
from urllib.parse import quote

import grpc
from tritonclient.grpc import service_pb2

from provisioning.front_door.notice import GRPC_SERVICE, TEMPLATE_QUERY, Answers
from provisioning.gateway import Gateway
from tritonup.client import HttpClient
from tritonup.errors import DeployError

_SECONDS = 60


def record(gateway: Gateway) -> Answers:
    urls, answers = gateway.urls(), Answers()
    with HttpClient(
        urls["httpUrl"], api_key=gateway.api_key, ca_cert=gateway.ca_cert, timeout=_SECONDS
    ) as client:

        def keep(start: str, name: str = "", end: str = "") -> None:
            found = client.get_json(start + quote(name, safe="") + end)
            answers.http[start + name + end] = json.dumps(found)

        # Its counts were the proof's.
        listed = client.get_json("/v2/models/stats")["model_stats"]
        loaded = [{"name": one["name"], "version": one["version"]} for one in listed]
        answers.http["/v2/models/stats"] = json.dumps({"model_stats": loaded})
        names = sorted({one["name"] for one in loaded})
        keep("/v2")
        for name in names:
            keep("/v2/models/", name)
            keep("/v2/models/", name, "/config")
        if gateway.front:
            keep("/v1/models")
            for entry in json.loads(answers.http["/v1/models"])["data"]:
                keep("/v1/models/", entry["id"])
                keep("/v1/models/", entry["id"], TEMPLATE_QUERY)
    answers.grpc.update(_over_grpc(gateway, names))
    return answers


def _over_grpc(gateway: Gateway, models: Iterable[str]) -> dict[str, str]:
    asked = [("ServerMetadata", "")]
    asked += [(method, name) for name in models for method in ("ModelMetadata", "ModelConfig")]
    trust = grpc.ssl_channel_credentials(gateway.ca_cert.encode())
    login, found = [("authorization", f"Bearer {gateway.api_key}")], {}
    with grpc.secure_channel(gateway.urls()["grpcUrl"], trust) as channel:
        for method, name in asked:
            # The three requests have the same fields, as far as they have any.
            request = service_pb2.ModelMetadataRequest(name=name).SerializeToString()
            try:
                call = channel.unary_unary(f"{GRPC_SERVICE}/{method}")
                reply = call(request, metadata=login, timeout=_SECONDS)
            except grpc.RpcError as error:
                raise DeployError(f"The GPU does not answer over gRPC: {error.details()}") from None
            found[f"{method} {name}"] = base64.b64encode(reply).decode()
    return found
