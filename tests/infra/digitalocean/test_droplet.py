"""From nothing to a secured Triton on a droplet and back, on a real host without Docker."""

import json
import re
import socket
import subprocess

import numpy as np
import pytest
import requests
import tritonclient.grpc as grpc_client
from tritonclient.utils import InferenceServerException

from tests.infra.digitalocean.support import (
    BOTH_USD,
    H100,
    SMALL,
    assert_another_team_is_refused,
    ledger_of,
    only_droplet,
    refusal,
    resources,
    token_from_the_guide,
)
from tests.rig import hub
from tests.support.imports import witnessed
from tests.support.triton import wait_for, write_scale_model
from tritonup.client import connect
from tritonup.guard import inferences
from tritonup.guard.plan import expires_at

pytestmark = pytest.mark.integration

HF_TOKEN = hub.APPROVED_TOKEN


def reachable(address, port):
    try:
        socket.create_connection((address, port), timeout=2).close()
    except OSError:
        return False
    return True


def test_one_up_serves_the_shipped_stack_and_destroy_leaves_nothing(rig, api, tmp_path):
    tokens = [token_from_the_guide(api, owner) for owner in ("yours", "the guard's")]
    config = {"guardToken": tokens[1], "env.HF_TOKEN": HF_TOKEN, "openai": True}
    project = rig.project("do-gpu", config=config)
    project.env["DIGITALOCEAN_TOKEN"] = tokens[0]
    project.up("do-gpu")
    outputs, droplet = project.outputs("do-gpu"), only_droplet(api)
    host = api.host(droplet["id"])

    tag = f"tritonup:{outputs['deploymentId']}"
    assert {tag, f"{tag}:project:{project.name}", f"{tag}:stack:do-gpu"} <= set(droplet["tags"])
    posts = [request.path for request in api.requests if request.method == "POST"]
    assert posts.index("/v2/firewalls") < posts.index("/v2/droplets")
    assert any("docker.io" in path for _, path in rig.services.requests)
    assert host.host_key.split()[:2] == outputs["sshHostKey"].split()[:2]
    assert host.host_key.split()[1] not in api.user_data[droplet["id"]]
    assert outputs["engines"]["sentiment"] == "tritonup's engine"
    assert re.search(r"Downloading .*distilbert/", project.log)  # Ahead of the load.
    assert "will download as they load" not in project.log
    assert (outputs["hourlyUsd"], outputs["expiresAt"][:2]) == (0.76, "20")

    ca = tmp_path / "ca.pem"
    ca.write_text(outputs["caCert"])
    key = {"authorization": f"Bearer {outputs['apiKey']}"}
    with grpc_client.InferenceServerClient(
        outputs["grpcUrl"], ssl=True, root_certificates=ca
    ) as grpc:
        text = grpc_client.InferInput("text", [1, 1], "BYTES")
        text.set_data_from_numpy(np.array([[b"A joy to use."]], dtype=object))
        assert grpc.infer("sentiment", [text], headers=key).as_numpy("probs")[0, 1] > 0.9
        with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
            grpc.infer("sentiment", [text])
    assert requests.get(outputs["metricsUrl"], verify=ca, timeout=60).status_code == 401
    line = project.tritonup("infer", "linear_regression_model", "3", "--json").stdout
    assert json.loads(line)["output"] == [[pytest.approx(7, abs=0.1)]]
    with connect(outputs) as client:
        greedy = {"max_tokens": 8, "temperature": 0}
        pieces = list(client.generate("llama-3.2", "The capital of France is", parameters=greedy))
    assert len(pieces) > 1
    assert "Paris" in "".join(pieces)
    variables = json.loads(project.tritonup("env", "--json").stdout)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    chat = requests.post(
        f"{variables['OPENAI_BASE_URL']}/chat/completions",
        json={"model": "gpt-4o-mini", "messages": question, **greedy},
        headers={"Authorization": f"Bearer {variables['OPENAI_API_KEY']}"},
        verify=variables["SSL_CERT_FILE"],
        timeout=60,
    )
    assert "Paris" in chat.json()["choices"][0]["message"]["content"]

    before = inferences.work(outputs)
    with connect(outputs) as client:
        client.infer("sentiment", {"text": np.array([[b"Good."]] * 5, dtype=object)})
    after = inferences.work(outputs)
    assert (after.requests - before.requests, after.rows - before.rows) == (1, 5)
    used = chat.json()["usage"]["total_tokens"]
    wait_for(lambda: inferences.work(outputs).tokens >= used, 30)  # The sums lag the logs.

    # The firewall holds even for a program on the host that listens everywhere.
    host.run(
        "systemd-run python3 -m http.server 9000; "
        "until (: </dev/tcp/127.0.0.1/9000); do sleep .2; done"
    )
    tried = (22, 8000, 9000, 28000, 28003)
    assert [port for port in tried if reachable(host.address, port)] == [22, 8000]

    (tmp_path / "key").touch(0o600)
    (tmp_path / "key").write_text(outputs["sshPrivateKey"])
    (tmp_path / "known_hosts").write_text(f"{outputs['sshAddress']} {outputs['sshHostKey']}\n")
    ssh = [
        "ssh",
        "-F",
        "none",
        "-i",
        "key",
        "-o",
        "UserKnownHostsFile=known_hosts",
        "-oBatchMode=yes",
    ]
    login = [*ssh, f"root@{outputs['sshAddress']}", "systemctl is-active tritonup-guard.timer"]
    assert subprocess.check_output(login, cwd=tmp_path, text=True, timeout=60) == "active\n"

    with witnessed() as seen:
        again = project.up("do-gpu", "--expect-no-changes", env=seen.env).output
    # The checks read these models' sample requests, and ask the Hub about their weights.
    assert seen.slow["program"] <= {"pydantic", "numpy", "requests", "huggingface_hub", "filelock"}
    assert seen.slow["providers"] == {"cryptography", "fabric", "paramiko"}
    assert seen.ran["program"].count("pulumi stack export") == 1
    assert "Spent since" in again
    assert [line for line in ("Price:", "power it off", "Warning") if line in again] == []

    visible = project.export("do-gpu") + project.log
    on_host = host.run(
        "journalctl --no-pager; ps axww; docker history --no-trunc $(docker images -q | head -1)"
    ).stdout
    assert outputs["deploymentId"] in visible and "#cloud-config" in api.user_data[droplet["id"]]
    for shown in ("Accepted publickey", "tritonserver --", "CREATED BY"):
        assert shown in on_host
    for secret in (HF_TOKEN, outputs["apiKey"], *tokens):
        assert secret not in visible + on_host + api.user_data[droplet["id"]]
    assert "PRIVATE KEY" not in visible + on_host

    recorded = resources(project)
    assert_another_team_is_refused(project, api, "destroy")
    assert resources(project) == recorded

    host.kill()
    api.delete_delay = 75  # Longer than Pulumi's provider would wait.
    project.models.rename(tmp_path / "moved away")
    project.destroy("do-gpu")
    assert api.leftovers(tags=True) == []


@pytest.mark.exhaustive
def test_only_a_new_size_or_region_replaces_the_droplet_and_the_spend_carries_over(rig, api):
    api.flavour = "preinstalled"
    project = rig.project("do-gpu", config={"models": ["scale"]})
    write_scale_model(project.models, factor=2)
    # The create goes through and its answer is lost, which must not rent a second droplet.
    api.fail(500, times=1, method="POST", path="/v2/droplets", after=True)
    project.up("do-gpu")
    first, before = dict(only_droplet(api)), project.outputs("do-gpu")
    assert sum(r.method == "POST" and r.path == "/v2/droplets" for r in api.requests) == 1

    write_scale_model(project.models, factor=3)
    project.configure("do-gpu", port=9100, budgetUsd=20, env={"A": "b"}, apiKeyVersion=2)
    # What people do in the console and on the host.
    api.keys.clear()
    only_droplet(api)["features"] = ["ipv6", "monitoring"]
    only_droplet(api)["tags"] = [tag for tag in first["tags"] if ":project:" in tag]
    api.host(first["id"]).run("systemctl disable --now tritonup-guard.timer")
    project.up("do-gpu")
    assert only_droplet(api)["id"] == first["id"]
    api.host(first["id"]).run("systemctl is-active tritonup-guard.timer")
    first = dict(only_droplet(api))
    assert f"tritonup:{before['deploymentId']}" in first["tags"]
    assert project.tritonup("infer", "scale", "5").stdout == "y: [15.0]\n"
    assert not reachable(before["sshAddress"], 8000)

    # A refused size leaves the droplet and the state as they were.
    api.out_of_stock.add(H100)
    project.configure("do-gpu", size=H100)
    assert f"Droplet {first['id']} ({SMALL} in tor1) goes on running" in refusal(project)
    assert only_droplet(api) == first

    at_deletion = []

    def note(request, _):
        if (request.method, request.path) == ("DELETE", f"/v2/droplets/{first['id']}"):
            new = api.droplets[max(api.droplets)]
            proven = reachable(api.host(new["id"]).address, 9100)
            at_deletion.append((new["size_slug"], proven, ledger_of(new).meter.hourly_usd))

    api.out_of_stock, api.observer = set(), note
    project.up("do-gpu")
    assert at_deletion == [(H100, True, BOTH_USD)]
    second, after = only_droplet(api), project.outputs("do-gpu")
    assert (second["size_slug"], after["hourlyUsd"]) == (H100, 4.41)
    assert after["sshHostKey"] != before["sshHostKey"]
    assert (after["apiKey"] != before["apiKey"], after["caCert"]) == (True, before["caCert"])
    old, new = ledger_of(first), ledger_of(second)
    assert (new.identity, new.started) == (old.identity, old.started)
    assert (new.meter.hourly_usd, new.meter.accrued_usd > 0) == (4.41, True)
    assert after["expiresAt"] == expires_at(new)
    assert project.tritonup("infer", "scale", "5").stdout == "y: [15.0]\n"

    second["tags"] = []  # The state still knows it.
    project.destroy("do-gpu")
    assert api.leftovers(tags=True) == []
