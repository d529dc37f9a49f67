"""A host's nginx config and agent, run by the real nginx on loopback."""

import errno
import http.client
import json
import os
import queue
import time
from collections import Counter
from contextlib import ExitStack, closing
from ipaddress import ip_address, ip_network

import grpc
import pytest

from provisioning import credentials, layout
from provisioning.gateway_agent import revoking
from tests.provisioning.upstreams import SERVICE, upstreams
from tests.support.gateway import LoopbackGateway
from tests.support.triton import free_ports, wait_for
from tritonup.guard.usage import connected_from
from tritonup.ops.figures import samples
from tritonup.settings.api_keys import MOST_KEYS

pytestmark = pytest.mark.integration
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root may borrow a worker's socket.")

CHAT, INFER = "POST /v1/chat/completions", "POST /v2/models/scale/infer"


@pytest.fixture(scope="module")
def ports():
    with upstreams() as found:
        yield found


@pytest.fixture(scope="module")
def shared(ports):
    with LoopbackGateway(*ports) as gateway:
        gateway.switch({"web": None, "default": None, "Sam.Lee@example.com": None})
        yield gateway


@pytest.fixture
def gateway(ports):
    with LoopbackGateway(*ports, grace=1) as found:
        yield found


@pytest.fixture
def held():
    with ExitStack() as stack:
        yield stack


def channel(gateway):
    trust = grpc.ssl_channel_credentials(gateway.spec.ca_cert.encode())
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    return grpc.secure_channel(gateway.outputs["grpcUrl"], trust, options)


def over_grpc(gateway, key, method="ModelInfer", request=b"x"):
    with channel(gateway) as link:
        call = link.unary_unary(f"/{SERVICE}/{method}")
        return call(request, metadata=list(gateway.bearer(key).items()), timeout=60)


def http_stream(held, gateway, line, key, **link_options):
    """Returns a function that waits for more of the answer than is on its way."""
    link = held.enter_context(closing(gateway.link(**link_options)))
    link.request(*line.split(), b"stream", gateway.bearer(key))
    response = link.getresponse()

    def flows():
        try:
            while True:
                started = time.monotonic()
                if not response.read(5):
                    return False
                if time.monotonic() - started > 0.01:
                    return True
        except (http.client.IncompleteRead, OSError):
            return False

    return flows


def grpc_stream(held, gateway, key):
    call = held.enter_context(channel(gateway)).stream_stream(f"/{SERVICE}/ModelStreamInfer")
    requests = queue.SimpleQueue()
    held.callback(requests.put, None)
    answers = call(iter(requests.get, None), metadata=list(gateway.bearer(key).items()))

    def flows():
        requests.put(b"x")
        try:
            return next(answers) == b"x"
        except grpc.RpcError:
            return False

    return flows


def streams(held, gateway, key):
    over_http = (CHAT, "POST /v2/models/scale/generate_stream")
    found = [http_stream(held, gateway, line, key) for line in over_http]
    found.append(grpc_stream(held, gateway, key))
    assert all(flows() for flows in found)
    return found


def openai_error(response):
    assert response.headers["content-type"] == "application/json"
    error = json.loads(response.text)["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status, error["type"], error["code"]


def counts(gateway):
    text = gateway.call("GET /metrics/usage", offset=2).text
    return {
        (name.split("_")[1], *labels.values()): value
        for name, labels, value in samples(text)
        if name.endswith("_total")
    }


@pytest.mark.parametrize(
    ("line", "server"),
    [
        (CHAT, "front"),
        ("POST /v1/embeddings?x=1", "front"),
        ("GET /v1/models", "front"),
        ("GET /v1/models/openai%2Fgpt-4o", "front"),
        ("DELETE /v1/files/1", "front"),
        ("POST /rerank", "front"),
        ("POST /v2/rerank", "front"),
        ("POST /chat/completions", "front"),
        (INFER, "triton"),
        ("POST /v2/models/rerank/infer", "triton"),
        ("GET /v2/health/live", "triton"),
    ],
)
def test_a_call_reaches_its_server_with_the_keys_name_and_without_the_key(shared, line, server):
    for key in shared.keys:
        seen = json.loads(shared.call(line, key, headers={"X-Tritonup-Key": "other"}).text)
        assert (seen["server"], seen["path"]) == (server, line.split()[1])
        assert (seen["keys"], seen["authorization"]) == ([key], None)
        is_use = ip_address(seen["source"]) in ip_network(layout.KEY_SOURCES)
        assert is_use == line.startswith("POST")


@pytest.mark.parametrize(
    "path", ["/health", "/metrics", "/v1/../health", "/v1/models/..%2F..%2Fmetrics", "/v1x"]
)
def test_the_fronts_own_routes_stay_closed(shared, path):
    assert shared.call(f"GET {path}").status == 403


def test_a_refusal_has_the_shape_of_the_routes_own_errors(gateway):
    wrong = {"authorization": f"Bearer {credentials.new_api_key()}"}
    gateway.switch(max_request_bytes=1024)
    for line in (CHAT, "POST /rerank", "POST /v2/rerank", "GET /v1/models"):
        refused = gateway.call(line, None, headers=wrong)
        assert openai_error(refused) == (401, "invalid_request_error", "invalid_api_key")
        large = gateway.call(line, body=b" " * 1025)
        assert openai_error(large) == (413, "invalid_request_error", "request_too_large")
    assert openai_error(gateway.call("GET /v1/../x")) == (403, "invalid_request_error", "forbidden")
    assert "apiKey" in json.loads(gateway.call(INFER, None).text)["error"]

    gateway.switch(front=False)
    off = gateway.call(CHAT)
    assert openai_error(off) == (404, "invalid_request_error", "unknown_url")
    assert "openai true" in off.text
    assert (gateway.call(CHAT, None).status, gateway.call(INFER).status) == (401, 200)


def test_a_front_that_is_down_gets_503_which_is_counted(ports):
    with LoopbackGateway(ports[0], free_ports()) as gateway:
        down = gateway.call(CHAT)
        assert openai_error(down) == (503, "server_error", "unavailable")
        assert "OpenAI front" in down.text and down.headers["retry-after"] == "5"
        assert wait_for(lambda: counts(gateway)) == {("openai", "apiKey", "", "", "503"): 1}


def test_one_limit_covers_all_routes_of_a_key_and_holds_across_a_reload(gateway):
    gateway.switch({"sam": 3, "kim": 3, "web": None})
    assert (gateway.call(CHAT, "sam").status, gateway.call(INFER, "sam").status) == (200, 200)
    assert over_grpc(gateway, "sam") == b"x"
    gateway.switch({"ann": 7, "kim": 3, "sam": 3, "web": None})

    refused = gateway.call(CHAT, "sam", body=b" " * 3_000_000)
    assert openai_error(refused) == (429, "rate_limit_error", "rate_limit_exceeded")
    assert refused.headers["retry-after"] == "20"
    refused = gateway.call(INFER, "sam")
    assert (refused.status, refused.headers["retry-after"]) == (429, "20")
    assert "sam has reached its requestsPerMinute, 3" in json.loads(refused.text)["error"]
    for method in ("ModelInfer", "ModelStreamInfer"):
        with pytest.raises(grpc.RpcError, match=r"(?s)RESOURCE_EXHAUSTED.*requestsPerMinute"):
            over_grpc(gateway, "sam", method)

    for free in ("GET /v2/models/scale/config", "GET /v1/models/chat"):
        assert gateway.call(free, "sam").status == 200
    assert gateway.call("GET /v1/models", "sam").status == 429
    assert over_grpc(gateway, "sam", "ServerLive") == b"x"
    assert [gateway.call(CHAT, "kim").status for _ in range(4)] == [200, 200, 200, 429]
    assert {gateway.call(CHAT, key).status for key in ("web", "apiKey") * 10} == {200}
    assert gateway.log == ""


def test_a_request_passes_after_the_wait_that_a_refusal_names(gateway):
    gateway.switch({"sam": 60, "one": 1})
    with closing(gateway.link()) as link:
        for passed in range(200):  # noqa: B007
            link.request(*CHAT.split(), headers=gateway.bearer("sam"))
            (response := link.getresponse()).read()
            if response.status != 200:
                break
    assert response.status == 429 and passed >= 60
    time.sleep(int(response.headers["retry-after"]))
    assert gateway.call(CHAT, "sam").status == 200
    answers = [gateway.call(CHAT, "one") for _ in range(3)]  # A new minute may begin meanwhile.
    assert answers[0].status == 200
    assert "60" in [answer.headers["retry-after"] for answer in answers]


def test_the_most_keys_with_the_longest_names_and_each_its_own_limit_work(gateway):
    names = [f"k{number:047}" for number in range(MOST_KEYS)]
    gateway.switch({name: 5000 * (number + 1) for number, name in enumerate(names)})
    assert json.loads(gateway.call(CHAT, names[-1]).text)["keys"] == names[-1:]


@as_root
def test_a_removed_key_loses_its_streams_and_connections_and_no_other_key_does(gateway, held):
    gateway.switch({"web": None, "sam": None})
    kept = streams(held, gateway, "web") + streams(held, gateway, "apiKey")
    lost = streams(held, gateway, "sam")
    idle = held.enter_context(closing(gateway.link()))
    idle.request(*CHAT.split(), headers=gateway.bearer("sam"))
    assert idle.getresponse().read()

    gateway.switch({"ann": None, "web": None})
    assert (gateway.call(CHAT, "sam").status, gateway.call(CHAT, "ann").status) == (401, 200)
    with pytest.raises(OSError):
        idle.request(*CHAT.split(), headers=gateway.bearer("sam"))
        idle.getresponse()
    for flows in lost:
        wait_for(lambda flows=flows: not flows(), 20)
    assert all(flows() for flows in kept)
    assert not any(key in gateway.log for key in gateway.keys.values())


@as_root
def test_an_address_that_is_no_longer_allowed_loses_its_streams(gateway, held):
    gateway.moved["127.0.0.0/8"] = "127.0.0.1/32"
    gateway.switch(allowed_cidrs=("127.0.0.5/32", "127.0.0.6/32"))
    kept, lost = (http_stream(held, gateway, CHAT, "apiKey", source=f"127.0.0.{n}") for n in (5, 6))
    assert kept() and lost()
    gateway.switch(allowed_cidrs=("127.0.0.5/32", "2001:db8::/32"))
    wait_for(lambda: not lost(), 20)
    assert kept()


def test_where_linux_lends_no_socket_a_removed_keys_stream_ends_too(gateway, held, monkeypatch):
    def unknown(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(revoking, "_system_call", unknown)
    gateway.agent.terminate()
    gateway.switch({"sam": None})
    lost = http_stream(held, gateway, CHAT, "sam")
    gateway.switch({})
    kept = http_stream(held, gateway, CHAT, "apiKey")
    plan = json.loads((gateway.folder / "agent.json").read_text())
    revoker = revoking.Revoker(gateway.folder / "nginx.pid", 0)
    revoker.enforce(plan["sources"], plan["networks"], plan["ports"])
    wait_for(lambda: not lost(), 20)
    assert kept()


@as_root
@pytest.mark.exhaustive
def test_streams_outlive_30_seconds_after_a_reload_but_for_a_rotated_keys(ports, held):
    gateway = held.enter_context(LoopbackGateway(*ports))
    gateway.switch({"web": None})
    kept, lost = streams(held, gateway, "web"), streams(held, gateway, "apiKey")
    gateway.switch({"web": None, "sam": 5}, api_key=credentials.new_api_key())
    time.sleep(20)
    assert all(flows() for flows in lost)
    time.sleep(10)
    assert not any(flows() for flows in lost)
    time.sleep(10)
    assert all(flows() for flows in kept)


def test_the_cost_guard_sees_a_call_to_the_front_while_it_runs(gateway, held):
    gateway.switch({"web": None})
    source = gateway.spec.named_keys[0].source
    assert gateway.call("GET /v1/models", "web").status == 200
    assert not connected_from(source)
    assert http_stream(held, gateway, CHAT, "web")()
    assert connected_from(source) and connected_from(f"{layout.KEY_SOURCES} 192.0.2.1")


def test_requests_are_counted_by_key_and_model_once_whatever_restarts(gateway):
    gateway.switch({"web": None, "sam": 1})
    for number in range(20):
        gateway.call(f"POST /v2/models/unknown{number}/infer?prompt=secret", "web")
    for line in (INFER, "POST /v2/models/a%22b%20%C3%A9/versions/1/generate", "GET /v2", CHAT):
        gateway.call(line, "web", body=b"secret")
    gateway.call(INFER, None)
    over_grpc(gateway, "apiKey")
    with pytest.raises(grpc.RpcError):
        over_grpc(gateway, "apiKey", request=b"bad")
    refused = Counter(gateway.call(CHAT, "sam").status for _ in range(3))[429]
    gateway.front_log.write_text("web\t/v1/completions\t200\tchat\t7\t5\n")
    expected = {
        ("triton", "web", "", "http", "400"): 20,
        ("triton", "web", "scale", "http", "200"): 1,
        ("triton", "web", 'a"b é', "http", "200"): 1,
        ("triton", "apiKey", "", "grpc", "200"): 1,
        ("triton", "apiKey", "", "grpc", "400"): 1,
        ("openai", "sam", "", "", "429"): refused,
        ("openai", "web", "chat", "/v1/completions", "200"): 1,
        ("openai", "web", "chat", "prompt"): 7,
        ("openai", "web", "chat", "completion"): 5,
    }
    wait_for(lambda: sum(counts(gateway).values()) >= sum(expected.values()), 20)
    assert counts(gateway) == expected
    logged = (gateway.folder / "requests.log").read_text() + gateway.log
    assert "unknown0" in logged
    assert not any(word in logged for word in ("secret", *gateway.keys.values()))

    for stop in ("kill", "terminate"):
        getattr(gateway.agent, stop)()
        gateway.agent.wait()
        assert gateway.call(INFER, "web").status == 200
        gateway.switch({"web": None})
        gateway.start_agent()
        expected["triton", "web", "scale", "http", "200"] += 1
        wait_for(lambda: counts(gateway) == expected, 20)
    assert gateway.call("GET /metrics/usage", None, offset=2).status == 401
