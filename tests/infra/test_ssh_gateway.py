"""What clients can and cannot do through the gateway of one deployment."""

import json
import queue
import shutil
import socket
import time
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as grpc_client
import tritonclient.http as http_client
from tritonclient.utils import InferenceServerException

from provisioning import layout, templates
from tests.infra.ssh_site import ROOT, Site
from tests.support.triton import wait_for, write_scale_model
from tritonup.client import connect

pytestmark = pytest.mark.integration

# Another machine on the host's own network, which uses the host as its router.
NEIGHBOUR = """
    set -e; ip netns add neighbour; ip link add near type veth peer name far netns neighbour
    ip address add 192.0.2.1/30 dev near; ip link set near up
    ip netns exec neighbour sh -ec 'ip address add 192.0.2.2/30 dev far; ip link set far up
        ip route add default via 192.0.2.1'
"""
KEYS = {"web": {}, "sam.lee@example.com": {"requestsPerMinute": 2}}
LIMIT = 21_000_000
TOO_LARGE = f"larger than the stack's maxRequestSize, {LIMIT} bytes"


@pytest.fixture(scope="module")
def served(rig):
    host = rig.host(flavour="preinstalled", user="ubuntu")
    site = Site(rig, host, models=["scale", "gated"], maxRequestSize="21MB", apiKeys=KEYS)
    write_scale_model(site.project.models)
    shutil.copytree(Path(__file__).parent / "gated_model", site.project.models / "gated")
    site.up()
    return site


def tensor(client, name, value, dtype, datatype):
    return client.InferInput(name, [1], datatype).set_data_from_numpy(np.array([value], dtype))


def test_tritonclient_works_over_http(served):
    client = http_client.InferenceServerClient(
        served.outputs["httpUrl"].removeprefix("https://"), ssl=True, ssl_context_factory=served.tls
    )
    key = {"headers": served.bearer}
    result = client.infer("scale", [tensor(http_client, "x", 4, np.float32, "FP32")], "1", **key)
    assert result.as_numpy("y") == [8]
    assert client.is_server_live(**key) and client.is_model_ready("scale", **key)
    assert client.get_server_metadata(**key)["name"] == "triton"
    assert client.get_model_metadata("scale", **key)["versions"] == ["1"]
    assert client.get_model_config("scale", **key)["backend"] == "python"
    assert len(client.get_inference_statistics(**key)["model_stats"]) == 2
    assert "nv_inference_count" in served.request("GET", "/metrics", port=8002)[1]


def test_tritonclient_works_over_grpc(served):
    key = {"headers": served.bearer, "client_timeout": 60}
    with served.grpc() as client:
        result = client.infer("scale", [tensor(grpc_client, "x", 4, np.float32, "FP32")], **key)
        assert result.as_numpy("y") == [8]
        assert client.is_server_live(**key) and client.is_server_ready(**key)
        assert client.is_model_ready("scale", **key)
        assert client.get_server_metadata(**key).name == "triton"
        assert client.get_model_metadata("scale", **key).versions == ["1"]
        assert client.get_model_config("scale", **key).config.backend == "python"
        assert client.get_inference_statistics("scale", **key).model_stats
        with pytest.raises(InferenceServerException, match=r"UNAUTHENTICATED.*apiKey"):
            client.infer("scale", [tensor(grpc_client, "x", 4, np.float32, "FP32")])


def test_the_command_infers_rows_in_bulk(served):
    rows = served.project.tritonup("infer", "scale", "--input", "-", input="1\n2\n").stdout
    assert [json.loads(row)["output"]["y"] for row in rows.splitlines()] == [[2], [4]]


def test_a_large_body_reaches_triton(served):
    body = json.dumps({"x": 3}).ljust(LIMIT)
    status, answer = served.request("POST", "/v2/models/scale/generate", body=body)
    assert (status, json.loads(answer)["y"]) == (200, 6)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        pytest.param(lambda: None, {"content-length": str(LIMIT + 1)}, id="before any is sent"),
        pytest.param(lambda: b" " * (LIMIT + 1), {}, id="sent whole"),
        pytest.param(lambda: iter([b" " * (LIMIT // 10)] * 20), {}, id="chunked"),
    ],
)
def test_a_body_over_the_limit_gets_413_with_the_settings_name(served, body, headers):
    call = ("POST", "/v2/models/scale/generate")
    status, answer = served.request(*call, body=body(), headers=served.bearer | headers)
    assert status == 413 and TOO_LARGE in json.loads(answer)["error"]
    assert served.request(*call, body=body(), headers=headers)[0] == 401
    assert served.scaled(2) == 4


def test_the_limit_holds_for_a_grpc_call_and_not_for_the_sum_of_a_stream(served):
    x, answers = [tensor(grpc_client, "x", 4, np.float32, "FP32")], queue.Queue()
    with served.grpc() as client:
        with pytest.raises(InferenceServerException, match=f"RESOURCE_EXHAUSTED.*{TOO_LARGE}"):
            client.infer("scale", x, parameters={"pad": " " * LIMIT}, headers=served.bearer)
        client.start_stream(
            lambda result, error: answers.put(result or error), headers=served.bearer
        )
        for _ in range(3):
            client.async_stream_infer("scale", x, parameters={"pad": " " * (LIMIT // 2)})
            assert answers.get(timeout=60).as_numpy("y") == [8]


def test_server_sent_events_arrive_before_the_answer_ends(served):
    from_gateway = f"ss -Htn state established src {layout.KEY_SOURCES}"
    with connect(served.outputs) as client:
        parts = client.stream("gated", {"gate": 2})
        assert next(parts)["part"] == 1
        assert served.sh(from_gateway)
        served.sh(f"touch {ROOT}/cache/gate2")
        assert [part["part"] for part in parts] == [2]


def test_a_model_learns_that_the_client_of_its_stream_has_left(served):
    with connect(served.outputs) as client:
        parts = client.stream("gated", {"gate": 20})
        next(parts)
        parts.close()
    wait_for(served.host.path(f"{ROOT}/cache/left20").exists)

    client, responses = served.grpc(), queue.SimpleQueue()
    client.start_stream(lambda result, error: responses.put(result), headers=served.bearer)
    client.async_stream_infer("gated", [tensor(grpc_client, "gate", 21, np.int32, "INT32")])
    assert responses.get(timeout=60)
    client.stop_stream(cancel_requests=True)
    wait_for(served.host.path(f"{ROOT}/cache/left21").exists)


def test_a_grpc_stream_flows_both_ways_while_it_is_open(served):
    parts = queue.Queue()
    with served.grpc() as client:
        client.start_stream(lambda result, error: parts.put(result or error), headers=served.bearer)
        for gate in (3, 4):
            client.async_stream_infer(
                "gated", [tensor(grpc_client, "gate", gate, np.int32, "INT32")]
            )
            assert parts.get(timeout=60).as_numpy("part") == [1]
            served.sh(f"touch {ROOT}/cache/gate{gate}")
            assert parts.get(timeout=60).as_numpy("part") == [2]


@pytest.mark.parametrize(
    "header",
    [None, "", "Bearer", "Bearer wrong", "{key}", "Basic {key}", "Bearer {key}x", "Bearer {upper}"],
)
def test_a_missing_or_wrong_key_gets_401_on_every_port(served, header):
    key = served.outputs["apiKey"]
    headers = {} if header is None else {"authorization": header.format(key=key, upper=key.upper())}
    for method, path, port in [
        ("GET", "/v2/health/live", 8000),
        ("POST", "/v2/models/scale/generate_stream", 8000),
        ("POST", "/v2/repository/index", 8000),
        ("POST", "/inference.GRPCInferenceService/ServerLive", 8001),
        ("POST", "/inference.GRPCInferenceService/ModelStreamInfer", 8001),
        ("GET", "/metrics", 8002),
    ]:
        status, body = served.request(method, path, port=port, headers=headers)
        assert status == 401 and "apiKey" in json.loads(body)["error"]
    with served.grpc() as client, pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
        client.is_server_live(headers=headers, client_timeout=60)


@pytest.mark.parametrize(
    "call",
    [
        "POST /v2/repository/index",
        "POST /v2/repository/models/scale/load",
        "POST /v2/repository/models/scale/unload",
        "GET /v2/systemsharedmemory/status",
        "POST /v2/systemsharedmemory/region/r/register",
        "POST /v2/cudasharedmemory/unregister",
        "GET /v2/trace/setting",
        "POST /v2/models/scale/trace/setting",
        "GET /v2/logging",
        "POST /v2/logging",
        "POST /v2/models/scale/config",
        "DELETE /v2/models/scale",
        "POST /v2/models/scale/infer/../../../logging",
        "POST /v2/logging/../models/scale/infer",
        "POST /v2/logging?/v2/models/scale/infer",
        "POST /v2/logging#/../models/scale/infer",
        "GET /v2/models/scale%2Ftrace%2fsetting",
        "GET /v2/models/scale%252Ftrace%252Fsetting",
        "GET /v2/models/%2e%2e/config",
        "GET /v2/models/../config",
        "GET //v2/logging",
        "GET /v2/%6cogging",
        "GET https://localhost/v2/logging",
    ],
)
def test_http_calls_off_the_list_are_refused_even_with_the_key(served, call):
    status, body = served.request(*call.split())
    assert status == 403 and "only inference" in json.loads(body)["error"]


def test_grpc_calls_off_the_list_are_refused_even_with_the_key(served):
    with served.grpc() as client:
        for call, *arguments in [
            (client.get_model_repository_index,),
            (client.load_model, "scale"),
            (client.unload_model, "scale"),
            (client.get_system_shared_memory_status,),
            (client.register_system_shared_memory, "region", "/key", 8),
            (client.unregister_cuda_shared_memory,),
            (client.update_trace_settings,),
            (client.get_log_settings,),
        ]:
            with pytest.raises(InferenceServerException, match="PERMISSION_DENIED"):
                call(*arguments, headers=served.bearer, client_timeout=60)


def bearer(site, name):
    return {"authorization": f"Bearer {site.outputs['apiKeys'][name]}"}


def used(site, key):
    report = json.loads(site.project.tritonup("usage", "--json").stdout)
    return report["since"], [row for row in report["usage"] if row["key"] == key]


def test_a_named_key_has_its_limit_and_its_row_in_usage(served):
    name, call = "sam.lee@example.com", ("POST", "/v2/models/scale/generate")
    sent = [served.request(*call, body='{"x": 1}', headers=bearer(served, name)) for _ in range(3)]
    assert [status for status, _ in sent] == [200, 200, 429]
    counts = {"requests": 3, "failed": 0, "limited": 1, "promptTokens": None}
    row = {"key": name, "model": "scale", "api": "http", **counts, "completionTokens": None}
    assert used(served, name)[1] == [row]
    assert json.loads(served.project.pulumi("stack", "output", "--json").stdout)["apiKeys"] == (
        "[secret]"
    )


@pytest.mark.exhaustive
def test_keys_come_and_go_while_nothing_restarts_and_other_keys_streams_flow(served):
    def stream(key, gate):
        parts = connect(served.outputs | {"apiKey": key}).stream("gated", {"gate": gate})
        assert next(parts)["part"] == 1
        return parts

    def up(keys):
        served.configure(apiKeys=keys)
        said = served.up()
        assert not any(key in said for key in served.outputs["apiKeys"].values())
        return served.outputs["apiKeys"]

    units = f"{layout.TRITON_UNIT} {layout.GATEWAY_UNIT} {layout.AGENT_UNIT}"
    runs = f"systemctl show --property InvocationID {units}"
    before, own, first = served.sh(runs), served.bearer, served.outputs["apiKeys"]
    second = up(KEYS | {"gone": None, "turned": {"version": 1}})
    assert second.items() > first.items()

    answers, x = queue.Queue(), [tensor(grpc_client, "x", 4, np.float32, "FP32")]
    clients = {name: served.grpc() for name in ("web", "gone", "turned")}
    for name, client in clients.items():
        client.start_stream(
            lambda result, error, name=name: answers.put((name, error is None)),
            headers=bearer(served, name),
        )
        client.async_stream_infer("scale", x)
        assert answers.get(timeout=60) == (name, True)
    parts = stream(second["web"], 30)
    third = up(KEYS | {"turned": {"version": 2}})
    time.sleep(35)
    assert {answers.get(timeout=1), answers.get(timeout=1)} == {("gone", False), ("turned", False)}
    clients["web"].async_stream_infer("scale", x)
    assert answers.get(timeout=60) == ("web", True)
    served.sh(f"touch {ROOT}/cache/gate30")
    assert [part["part"] for part in parts] == [2]
    for client in clients.values():
        client.close()

    assert third.items() > first.items() and (served.sh(runs), served.bearer) == (before, own)
    assert served.request("GET", "/v2", headers=bearer(served, "turned"))[0] == 200
    for old in (second["gone"], second["turned"]):
        assert served.request("GET", "/v2", headers={"authorization": f"Bearer {old}"})[0] == 401
        assert not served.sh(f"grep -rlF -e {old} {ROOT} || true")
    journal = served.sh("journalctl --output cat")
    assert not any(key in journal for key in (*second.values(), *third.values()))

    counted = used(served, "web")
    assert {row["api"] for row in counted[1]} == {"http", "grpc"}
    served.sh(f"systemctl stop {layout.GATEWAY_UNIT}; systemctl start {layout.GATEWAY_UNIT}")
    wait_for(lambda: served.sh(f"ls {layout.USAGE_METRICS} || true"))
    assert used(served, "web") == counted
    served.sh(f"systemctl stop {layout.AGENT_UNIT}")
    assert "pulumi up" in served.project.tritonup("usage", check=False).output
    assert up(KEYS) == first
    assert "web " in served.project.tritonup("usage").stdout


def test_nothing_answers_without_tls(served):
    for port in (8000, 8001, 8002):
        with socket.create_connection((served.host.address, port), timeout=60) as link:
            key = served.bearer["authorization"]
            link.sendall(f"GET /v2 HTTP/1.0\r\nAuthorization: {key}\r\n\r\n".encode())
            assert link.recv(100).startswith(b"HTTP/1.1 400")


def test_triton_itself_is_out_of_reach_from_outside_and_from_other_containers(served):
    assert served.host.accepts(8000)
    assert not any(served.host.accepts(port) for port in layout.TRITON_PORTS)
    container = served.container()
    address = container["NetworkSettings"]["Networks"]["tritonup"]["IPAddress"]
    knock = f"python3 -c \"import socket; socket.create_connection(('{address}', 8000), 1)\""
    served.sh(knock)
    other = f"docker run --rm --entrypoint env {container['Image']} {knock}"
    assert "timed out" in served.host.run(other, check=False).stderr

    served.sh(NEIGHBOUR)
    from_neighbour = f"ip netns exec neighbour {knock}"
    assert "timed out" in served.host.run(from_neighbour, check=False).stderr
    # Docker alone would let it through.
    rules = served.sh("iptables-save")
    try:
        served.sh(f"iptables -D DOCKER-USER 1; {from_neighbour}")
    finally:
        served.host.run("iptables-restore", input=f"{rules}\n")


def test_the_hosts_other_users_cannot_call_triton_but_can_read_its_metrics(served):
    address = served.container()["NetworkSettings"]["Networks"]["tritonup"]["IPAddress"]
    ends = [f"127.0.0.1/{port}" for port in layout.TRITON_PORTS] + [f"{address}/8001"]

    def reached(user):
        knocks = (f"runuser -u {user} -- bash -c ': < /dev/tcp/{end}'" for end in ends)
        return [not served.host.run(knock, check=False).returncode for knock in knocks]

    assert reached("root") == [True] * 4
    assert reached("ubuntu") == reached("www-data") == [False, False, True, False]


def test_a_switch_ends_only_once_no_worker_takes_connections_with_the_old_key(served):
    version = served.sh(f"basename $(readlink {layout.RUN}/gateway)")
    workers = f"""
        for member in $(grep -ls {layout.GATEWAY_UNIT} /proc/[0-9]*/cgroup); do
            grep -alsz '^nginx: worker process *$' ${{member%cgroup}}cmdline || true
        done
    """
    old = set(served.sh(workers).split())
    switch = templates.script("switch-gateway.sh", version=version)
    new = set(served.sh(f"exclusively() {{ :; }}\n{switch}{workers}").split())
    assert old and new and not old & new
