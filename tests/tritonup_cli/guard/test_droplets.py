"""The guard from end to end: real Pulumi, and droplets that boot a real host."""

import json
import shutil
import socket
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.support.environment import CHECKOUT
from tests.support.triton import write_scale_model
from tests.tritonup.guard.support import HOUR, Webhook, until
from tests.tritonup_cli.guard.support import as_json, states
from tritonup.client import connect
from tritonup.targets.digitalocean import droplet_tags, droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi

pytestmark = pytest.mark.integration

STACK = ("--stack", "do-gpu")
ENSEMBLE = """\
platform: "ensemble"
input { name: "x" data_type: TYPE_FP32 dims: 1 }
output { name: "y" data_type: TYPE_FP32 dims: 1 }
ensemble_scheduling {
  step { model_name: "scale" model_version: -1
         input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } }
}
"""


@pytest.fixture
def api(rig):
    rig.digitalocean.flavour = "preinstalled"
    yield rig.digitalocean
    rig.digitalocean.empty()
    rig.digitalocean.heal()


@pytest.fixture
def webhook(rig):
    with Webhook(rig.address) as hook:
        yield hook


def new_project(rig, webhook, **settings):
    project = rig.project("do-gpu", config={"models": ["scale"]} | settings)
    project.set_secret("do-gpu", "notifyUrl", webhook.url)
    write_scale_model(project.models)
    return project


def let_time_pass(api, seconds):
    """Make the one deployment that much older, as its tags tell it."""
    (droplet,) = droplets.find(DigitalOceanApi(api.token, api.url))
    was = droplet.ledger
    meter = replace(was.meter, since=was.meter.since - seconds)
    older = replace(was, started=was.started - seconds, meter=meter)
    api.droplets[droplet.id]["tags"] = droplet_tags.encode(older)


def deleters(api, droplet_id):
    path = f"/v2/droplets/{droplet_id}"
    return [r for r in api.requests if (r.method, r.path, r.status) == ("DELETE", path, 204)]


def last_used(host):
    """By a run of the watchdog that starts now."""
    host.run("systemctl restart tritonup-guard.service")
    return json.loads(host.path("/var/lib/tritonup-guard/state.json").read_text())["last_used"]


def lock(project, pid):
    """As a `pulumi` process on this computer takes it."""
    folder = project.workdir / "backend/.pulumi/locks/organization" / project.name / "do-gpu"
    folder.mkdir(parents=True, exist_ok=True)
    holder = {"pid": pid, "username": "me", "hostname": socket.gethostname()}
    holder["timestamp"] = datetime.now(UTC).isoformat()
    (folder / f"{uuid.uuid4()}.json").write_text(json.dumps(holder))


def test_a_droplet_deletes_itself_with_no_client_running_though_provisioning_failed(
    rig, api, webhook
):
    project = new_project(rig, webhook, ttl="2h", image="nvcr.io/nvidia/tritonserver:99.99-py3")
    assert "99.99-py3" in project.up("do-gpu", check=False).output
    (first,) = api.droplets
    api.host(first).reboot()
    api.fail(429, method="GET", path=f"/v2/droplets/{first}")
    api.fail(500, method="DELETE", path=f"/v2/droplets/{first}", times=2)
    let_time_pass(api, 2 * HOUR)
    until(lambda: not api.droplets, 240)
    assert {request.token for request in deleters(api, first)} == {api.guard_token}
    assert "because of its ttl of 2h. It has cost $1.5" in webhook.texts[-1]

    gone = as_json(project, "cost", *STACK)
    assert (gone["state"], gone["cause"]) == ("gone", "ttl")
    assert states(as_json(project, "reap")) == {first: ("gone", "ttl")}

    # This time the clock alone brings the end.
    project.configure("do-gpu", ttl="25s")
    began = time.time()
    said = project.up("do-gpu", check=False).output
    assert "The last server is gone" in said
    assert "starts a new budget" in said
    until(lambda: not api.droplets, 240)
    second = max(api.user_data)
    assert second != first
    assert deleters(api, second)[0].token == api.guard_token
    assert deleters(api, second)[0].time >= began + 24

    project.destroy("do-gpu")
    assert api.leftovers(tags=True) == []
    after = as_json(project, "cost", *STACK)
    assert (after["state"], after["month"]["reservedUsd"]) == ("no server", 0)
    assert after["month"]["spentUsd"] > 0.1  # Two droplets, of at least five minutes each.
    assert api.guard_token not in project.log
    assert webhook.url not in project.log


def test_a_new_droplet_that_cannot_be_armed_is_deleted(rig, api, webhook):
    """Its token passes the checks before renting, and is revoked as the droplet boots.

    The provider's retry of a create whose answer was lost has rented a second one.
    """
    api.fail(500, method="POST", path="/v2/droplets", after=True)
    token = api.new_token("*")
    project = new_project(rig, webhook, guardToken=token)
    with ThreadPoolExecutor() as pool:
        up = pool.submit(project.up, "do-gpu", check=False)
        until(lambda: api.droplets or up.done(), 600)
        api.revoke(token)
    assert up.result().code != 0
    assert "does not accept `guardToken`" in up.result().output
    assert "The droplet was deleted" in up.result().output
    assert api.droplets == {}
    project.destroy("do-gpu")


@pytest.mark.exhaustive
def test_a_serving_droplet_is_metered_extended_and_reaped_past_a_stale_lock(rig, api, webhook):
    project = new_project(rig, webhook, models=["chain", "gated"], ttl="2h")
    shutil.copytree(CHECKOUT / "tests/infra/gated_model", project.models / "gated")
    (project.models / "chain/1").mkdir(parents=True)
    (project.models / "chain/config.pbtxt").write_text(ENSEMBLE)
    project.up("do-gpu")
    outputs, (droplet_id,) = project.outputs("do-gpu"), api.droplets
    host = api.host(droplet_id)
    inside = "docker inspect tritonup-triton; docker exec tritonup-triton ls /opt /var/lib"
    assert api.guard_token not in (seen := host.run(inside).stdout)
    assert '"Mounts"' in seen and "/var/lib:" in seen
    assert "tritonup-guard" not in seen

    counted = as_json(project, "cost", *STACK)["inferences"]
    with connect(outputs) as client, ThreadPoolExecutor() as pool:
        quiet = until(lambda: (now := last_used(host)) == last_used(host) and now)
        assert client.ready("chain")
        assert last_used(host) == quiet

        parts = client.stream("gated", {"gate": 2})
        next(parts)
        rest = pool.submit(list, parts)
        assert quiet < last_used(host) < last_used(host)
        host.run("docker exec tritonup-triton touch /root/.cache/gate2")
        rest.result()
        for _ in range(3):
            client.infer("chain", {"x": np.ones(1, np.float32)})
    shown = as_json(project, "cost", *STACK)
    assert shown["inferences"] == counted + 4
    per_thousand = shown["spentUsd"] / shown["inferences"] * 1000
    assert shown["usdPerThousandInferences"] == pytest.approx(per_thousand, rel=0.05)

    moved = as_json(project, "extend", *STACK, "--by", "3h")
    tags = set(api.droplets[droplet_id]["tags"])
    assert "`tritonup extend` raised" in project.up("do-gpu", "--expect-no-changes").output
    assert set(api.droplets[droplet_id]["tags"]) == tags
    assert project.outputs("do-gpu")["expiresAt"] == moved["endsAt"] > outputs["expiresAt"]
    assert as_json(project, "cost", *STACK)["guard"] == "working"  # By a refreshed state too.

    # Powered off, it cannot delete itself.
    api.power_off(droplet_id)
    let_time_pass(api, 4 * HOUR)
    assert states(as_json(project, "reap")) == {droplet_id: ("within limits", "ttl")}
    let_time_pass(api, HOUR)
    with subprocess.Popen(["true"]) as dead:
        lock(project, dead.pid)
    assert "locked" in project.destroy("do-gpu", check=False).output
    project.init_stack("other")
    report = as_json(project, "reap", "--destroy")
    assert (states(report), report["destroyed"]) == ({droplet_id: ("torn down", "ttl")}, ["do-gpu"])
    assert api.leftovers() == []
    assert "confirms" in webhook.texts[-1]
    assert project.pulumi("stack", "--show-name").stdout.strip() == "other"
