"""The door's two nginx configs and its waiting room, in front of a real Triton."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton

from provisioning import credentials
from tests.support.door import LoopbackDoor
from tests.support.triton import serve, wait_for, write_scale_model
from tritonup.wake import state, terms
from tritonup.wake.state import Pause

pytestmark = pytest.mark.integration

INFER, CHAT = "POST /v2/models/scale/infer", "POST /v1/chat/completions"
BODY = json.dumps({"inputs": [{"name": "x", "shape": [1], "datatype": "FP32", "data": [21]}]})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    write_scale_model(repository := tmp_path_factory.mktemp("models"))
    with serve(repository) as served, LoopbackDoor(urlsplit(served.http_url).port) as door:
        yield door


@pytest.fixture
def door(shared):
    shared.shut()
    wait_for(lambda: shared.held == 0)
    return shared


@pytest.fixture
def pool(door):
    with ThreadPoolExecutor(100) as threads:
        yield threads
        door.open()


@pytest.fixture
def client(door):
    gateway = door.gateway
    options = {"ssl": True, "root_certificates": gateway.ca_file}
    with triton.InferenceServerClient(gateway.outputs["grpcUrl"], **options) as found:
        yield found


def over_grpc(door, client):
    x = triton.InferInput("x", [1], "FP32").set_data_from_numpy(np.float32([21]))
    return client.infer("scale", [x], headers=door.gateway.bearer()).as_numpy("y").tolist()


def doubled(response):
    assert response.status == 200, response.text
    return json.loads(response.text)["outputs"][0]["data"]


def test_requests_are_held_through_a_change_of_keys_and_certificate(door, pool, client):
    rung, large = door.bell.stat().st_mtime_ns, BODY + " " * 30_000_000
    asked = [pool.submit(door.gateway.call, INFER, body=one) for one in [large] + [BODY] * 50]
    by_grpc = pool.submit(over_grpc, door, client)
    wait_for(lambda: door.held == 52)
    assert door.bell.stat().st_mtime_ns > rung
    authority = credentials.new_authority()
    identity = credentials.new_server_certificate(authority, [])
    door.gateway.switch({"new": None}, ca_cert=authority.certificate, identity=identity)
    assert not any(one.done() for one in (*asked, by_grpc))
    door.open()
    assert [doubled(one.result()) for one in asked] == [[42]] * 51
    assert by_grpc.result() == [42]
    assert doubled(door.gateway.call(INFER, "new", body=BODY)) == [42]


def test_an_open_door_passes_grpc(door, client):
    door.open()
    assert over_grpc(door, client) == [42]


def test_only_an_inference_with_a_key_asks_for_the_gpu(door, client):
    call, login, rung = door.gateway.call, door.gateway.bearer(), door.bell.stat().st_mtime_ns
    for line in ("GET /v2", "GET /v2/models/scale", "GET /v2/models/scale/versions/1/config"):
        assert json.loads(call(line).text) == json.loads(door.gpu.call(line).text)
    statuses = {
        "GET /v2/health/ready": 200,
        "GET /v2/models/scale/ready": 200,
        "GET /v2/models/stats": 200,
        "GET /v2/models/other/ready": 404,
        "POST /v2/models/other/infer": 404,
        "POST /v1/files": 404,
        "POST /v2/repository/index": 403,
    }
    assert {line: call(line).status for line in statuses} == statuses
    assert call(INFER, key=None, body=BODY).status == 401
    assert call(INFER, body=BODY, headers={"authorization": "Bearer wrong"}).status == 401
    assert call("GET /metrics", offset=2).status == 200
    assert client.is_server_ready(login) and client.is_model_ready("scale", headers=login)
    assert not client.is_model_ready("other", headers=login)
    assert client.get_model_config("scale", headers=login).config.input[0].name == "x"
    assert door.bell.stat().st_mtime_ns == rung


def test_past_the_wait_callers_are_told_when_to_come_back(door, client):
    door.shut(hold_seconds=0.2)
    response = door.gateway.call(CHAT, body="x" * 5_000_000)
    assert (response.status, response.headers["Retry-After"]) == (503, "60")
    assert json.loads(response.text)["error"]["code"] == "still_waking"
    with pytest.raises(triton.InferenceServerException, match="still waking") as refusal:
        over_grpc(door, client)
    assert refusal.value.status() == str(grpc.StatusCode.UNAVAILABLE)


def test_past_the_most_held_callers_are_refused_and_one_who_leaves_makes_room(door):
    with ExitStack() as held:
        for _ in range(terms.MOST_HELD):
            link = held.enter_context(closing(door.gateway.link()))
            link.request(*INFER.split(), BODY, door.gateway.bearer())
        wait_for(lambda: door.held == terms.MOST_HELD)
        response = door.gateway.call(INFER, body=BODY)
        assert (response.status, response.headers["Retry-After"]) == (503, "60")
        assert "waiting already" in json.loads(response.text)["error"]
    wait_for(lambda: door.held == 0)


@pytest.mark.parametrize(
    ("code", "seconds", "status"),
    [
        (state.MONTH_USED, 60, 402),
        (state.HALTED, None, 402),
        (state.FAILING, None, 424),
        (state.LIMIT_REACHED, 900, 503),
    ],
)
def test_a_pause_ends_the_wait_with_its_reason(door, pool, client, code, seconds, status):
    asked = pool.submit(door.gateway.call, CHAT, body="{}")
    wait_for(lambda: door.held)
    door.shut(pause=Pause(code, "The reason.", seconds and time.time() + seconds))
    response = asked.result()
    error = json.loads(response.text)["error"]
    assert (response.status, error["code"], error["message"][:11]) == (status, code, "The reason.")
    assert ("Retry-After" in response.headers) == (status == 503)
    with pytest.raises(triton.InferenceServerException, match="The reason") as refusal:
        over_grpc(door, client)
    assert ("UNAVAILABLE" if status == 503 else "FAILED_PRECONDITION") in refusal.value.status()


def test_requests_are_held_through_a_short_pause(door, pool):
    door.shut(pause=Pause(state.FAILING, "The reason.", time.time() + 30))
    asked = pool.submit(door.gateway.call, INFER, body=BODY)
    wait_for(lambda: door.held)
    door.open()
    assert doubled(asked.result()) == [42]
