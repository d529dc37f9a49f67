"""From nothing to a secured Triton on a droplet and back, on a real host without Docker."""

import json
import socket
import subprocess

import numpy as np
import pytest
import requests
import tritonclient.grpc as grpc_client
from tritonclient.utils import InferenceServerException

from tests.support.triton import write_scale_model
from tritonup.client import connect
from tritonup.guard import droplets

pytestmark = pytest.mark.integration

HF_TOKEN = "hf_only_for_this_test"


@pytest.fixture
def api(rig):
    yield rig.digitalocean
    for droplet_id in list(rig.digitalocean.droplets):
        rig.digitalocean.remove_droplet(droplet_id)


def only_droplet(api):
    [droplet] = api.droplets.values()
    return droplet


def reachable(address, port):
    try:
        socket.create_connection((address, port), timeout=2).close()
    except OSError:
        return False
    return True


def test_one_up_serves_the_example_models_and_destroy_leaves_nothing(rig, api, tmp_path):
    project = rig.project("do-gpu")
    project.set_secret("do-gpu", "env.HF_TOKEN", HF_TOKEN)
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
        pieces = list(client.generate("smollm", "The capital of France is", parameters=greedy))
    assert len(pieces) > 1
    assert "Paris" in "".join(pieces)

    # The firewall holds even for a program on the host that listens everywhere.
    host.run(
        "systemd-run python3 -m http.server 9000; "
        "until (: </dev/tcp/127.0.0.1/9000); do sleep .2; done"
    )
    assert [port for port in (22, 8000, 9000, 28000) if reachable(host.address, port)] == [22, 8000]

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

    project.up("do-gpu", "--expect-no-changes")

    visible = project.export("do-gpu") + project.log
    on_host = host.run(
        "journalctl --no-pager; ps axww; docker history --no-trunc $(docker images -q | head -1)"
    ).stdout
    for secret in (HF_TOKEN, outputs["apiKey"], api.token, api.guard_token):
        assert secret not in visible + on_host + api.user_data[droplet["id"]]
    assert "PRIVATE KEY" not in visible + on_host

    host.kill()
    project.models.rename(tmp_path / "moved away")
    project.destroy("do-gpu")
    assert api.leftovers(tags=True) == []


def test_only_a_new_size_or_region_replaces_the_droplet_and_the_spend_carries_over(rig, api):
    api.flavour = "preinstalled"
    project = rig.project("do-gpu", config={"models": ["scale"]})
    write_scale_model(project.models, factor=2)
    # The create goes through and its answer is lost, so the provider rents a second droplet.
    api.gpu_limit = 2
    api.fail(500, times=1, method="POST", path="/v2/droplets", after=True)
    earlier = len(api.requests)
    project.up("do-gpu")
    first, before = dict(only_droplet(api)), project.outputs("do-gpu")
    assert sum(r.method == "POST" and r.path == "/v2/droplets" for r in api.requests[earlier:]) == 2
    api.gpu_limit = 1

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

    project.configure("do-gpu", size="gpu-h100x1-80gb")
    project.up("do-gpu")
    second, after = only_droplet(api), project.outputs("do-gpu")
    assert (second["size_slug"], after["hourlyUsd"]) == ("gpu-h100x1-80gb", 4.41)
    assert second["id"] != first["id"]
    assert after["sshHostKey"] != before["sshHostKey"]
    old, new = (droplets.Droplet.from_api(one).ledger for one in (first, second))
    assert (new.identity, new.started) == (old.identity, old.started)
    assert (new.meter.hourly_usd, new.meter.accrued_usd > 0) == (4.41, True)
    assert project.tritonup("infer", "scale", "5").stdout == "y: [15.0]\n"

    project.destroy("do-gpu")
    assert api.leftovers(tags=True) == []
