"""Triton's own clients, given a port on localhost and nothing else."""

import queue

import numpy as np
import psutil
import pytest
import requests
import tritonclient.grpc as grpc
import tritonclient.http as http
from tritonclient.utils import InferenceServerException

from tritonup.client import HttpClient

LARGE = b"x" * 5_000_000  # More than gRPC's and aiohttp's own limits.
PATIENCE = 120


def _call(method, port, path, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, f"http://localhost:{port}{path}", timeout=60, **options)


def _text(protocol, text):
    tensor = protocol.InferInput("text", [1, 1], "BYTES")
    tensor.set_data_from_numpy(np.array([[text]], dtype=object))
    return [tensor]


def look_around(port):
    assert _call("GET", port, "/v2/models/echo/ready").ok
    assert "nv_inference_count" in _call("GET", port + 2, "/metrics").text


def use_http(port):
    with http.InferenceServerClient(f"localhost:{port}") as client:
        assert client.get_model_metadata("echo")["versions"] == ["1"]
        gzip = {f"{side}_compression_algorithm": "gzip" for side in ("request", "response")}
        for options in ({}, gzip):
            answer = client.infer("echo", _text(http, LARGE), **options)
            assert answer.as_numpy("same").item() == LARGE
        with pytest.raises(InferenceServerException, match="told to fail"):
            client.infer("echo", _text(http, b"fail"))
    with HttpClient(f"http://localhost:{port}", timeout=PATIENCE) as client:
        assert [r["count"] for r in client.stream("drip", {"seconds": 0.1})] == [1, 2]
        # The first piece must not wait for the last.
        assert next(client.stream("drip", {"seconds": 3600.0}))["count"] == 1


def use_grpc(port):
    with grpc.InferenceServerClient(f"localhost:{port}") as client:
        assert client.is_model_ready("echo", headers={"authorization": "Bearer an old key"})
        assert client.infer("echo", _text(grpc, LARGE)).as_numpy("same").item() == LARGE
        with pytest.raises(InferenceServerException, match=r"NOT_FOUND.*unknown model"):
            client.infer("absent", _text(grpc, b"x"))
        counts = queue.Queue()
        client.start_stream(lambda result, error: counts.put(error or result.as_numpy("count")[0]))
        for seconds, expected in ((0.1, [1, 2]), (3600, [1])):
            tensor = grpc.InferInput("seconds", [1], "FP32")
            client.async_stream_infer("drip", [tensor.set_data_from_numpy(np.float32([seconds]))])
            assert [counts.get(timeout=PATIENCE) for _ in expected] == expected
        client.stop_stream(cancel_requests=True)


def assert_guarded(port, pid):
    sockets = psutil.Process(pid).net_connections()
    listening = {one.laddr for one in sockets if one.status == psutil.CONN_LISTEN}
    assert {address.port for address in listening} >= {port, port + 1, port + 2}
    assert {address.ip for address in listening} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}

    infer = {"inputs": [{"name": "text", "shape": [1, 1], "datatype": "BYTES", "data": ["hi"]}]}
    assert _call("POST", port, "/v2/models/echo/infer", json=infer).ok
    for page in ({"Origin": "https://page.test"}, {"Host": f"rebound.test:{port}"}):
        refused = _call("POST", port, "/v2/models/echo/infer", json=infer, headers=page)
        assert (refused.status_code, "web pages" in refused.text) == (403, True)
        assert _call("GET", port + 2, "/metrics", headers=page).status_code == 403
    refused = _call("POST", port, "/v2/repository/models/echo/unload")
    assert (refused.status_code, "The gateway passes only" in refused.text) == (403, True)
    with (
        grpc.InferenceServerClient(f"localhost:{port + 1}") as client,
        pytest.raises(InferenceServerException, match="PERMISSION_DENIED"),
    ):
        client.unload_model("echo")
