"""A stack with a front door, on test hosts. The first tests share one, which each finds asleep."""

import json
import re
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from provisioning import layout
from provisioning.front_door import paths
from tests.rig.pebble import Pebble
from tests.support.front import write_embedder
from tests.support.sleeping_stack import SleepingStack
from tests.support.triton import wait_for
from tests.tritonup.guard.support import Webhook
from tests.tritonup.openai import clients
from tests.tritonup_cli.ops.support import as_json, refusal
from tritonup.http_session import Session

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive, pytest.mark.timeout(1800)]

ASK = """
import openai
try:
    print(openai.OpenAI().embeddings.create(model="embed", input="Hi").data[0].embedding)
except openai.APIStatusError as error:
    print(error.status_code, error.code, error.request.headers["x-stainless-retry-count"])
"""
ALERT = """
import time
from tritonup.guard.alerts.alert import Alert
from tritonup.stack import Stack
from tritonup_cli.alerts import tear_down
tear_down(Stack.find("do-gpu"), Alert("key", time.time(), "over the cap"))
"""


@pytest.fixture(scope="module")
def webhook(rig):
    with Webhook(rig.address) as found:
        yield found


@pytest.fixture(scope="module")
def shared(rig, webhook):
    more = {"apiKeys": ["shop"], "notifyUrl": webhook.url, "wakeCacheGb": 20}
    with SleepingStack(rig, **more) as stack:
        stack.up()
        yield stack


@pytest.fixture
def stack(shared):
    yield shared
    shared.reset()


def ask_with_openai(stack):
    python = shlex.join([str(clients.environment(clients.OPENAI)), "-c", ASK])
    command = f'eval "$(tritonup env --key shop)" && [ -n "$OPENAI_BASE_URL" ] && {python}'
    direct = {"no_proxy": "*", "NO_PROXY": "*"}
    return stack.project.run("bash", "-c", command, env=direct).stdout.strip()


def test_a_question_wakes_it_idleness_ends_it_and_the_cap_stops_a_later_one(stack, webhook):
    project, address = stack.project, stack.outputs["httpUrl"]
    stack.up(idleTimeout="20s")
    stack.sleep()
    for _ in range(2):
        assert ask_with_openai(stack) == "[1.0, 1.0]"
        assert len(stack.gpus) == 1
        wait_for(lambda: not stack.gpus)
    assert "idle timeout" in project.tritonup("status").stdout
    assert re.search(r"shop +embed.* 2 ", project.tritonup("usage").stdout)

    spent = as_json(project, "cost")["month"]["spentUsd"]
    stack.up(monthlyBudgetUsd=round(spent + 0.03, 2))
    rented = stack.rentals
    assert ask_with_openai(stack) == "402 monthly_budget_used 0"
    assert (stack.rentals, stack.outputs["httpUrl"]) == (rented, address)
    assert "used its monthly budget" in webhook.texts[-1]
    month = as_json(project, "cost")["month"]
    assert month["fixedUsd"] == {"door": 8.05} and month["spentUsd"] <= month["budgetUsd"]


def test_a_hundred_requests_rent_one_droplet_which_downloads_nothing(stack, rig):
    stack.sleep()
    rented = stack.rentals
    rig.services.requests.clear()
    with stack.caller.session() as session:
        assert session.get(f"{stack.caller.base_url}/models", timeout=60).json()["data"]
        assert session.get(f"{stack.outputs['httpUrl']}/v2/health/ready", timeout=60).ok
        assert session.get(stack.outputs["metricsUrl"], timeout=60).ok
    assert stack.caller.post("embeddings", {"Authorization": "Bearer wrong"}).status_code == 401
    assert as_json(stack.project, "status")["health"] == "asleep"
    assert stack.rentals == rented
    with ThreadPoolExecutor(100) as pool:
        assert list(pool.map(lambda _: stack.caller.mark("embed"), range(100))) == [1] * 100
    assert stack.rentals == rented + 1
    assert rig.services.requests == []


def test_the_gpu_is_closed_to_all_but_the_door_and_the_token_to_all_but_root(stack):
    stack.project.tritonup("wake")
    [gpu], door, api = map(stack.api.host, stack.gpus), stack.door, stack.api
    assert not any(map(gpu.accepts, range(paths.GPU_PORT, paths.GPU_PORT + 3)))
    assert not any(map(door.accepts, (*layout.TRITON_PORTS, paths.ROOM_HTTP_PORT)))
    for user in (layout.GATEWAY_USER, paths.DOOR_USER):
        assert door.run(f"runuser -u {user} -- cat {paths.TERMS}", check=False).returncode

    def holds(host, secret):
        places = f"{layout.ROOT} /opt/tritonup-guard /etc /var/log /var/lib/cloud"
        return host.run(f"grep -rlsFf - {places}", input=secret, check=False).stdout.split()

    state = json.loads(stack.project.pulumi("stack", "export", "--show-secrets").stdout)
    [ca] = [one for one in state["deployment"]["resources"] if one["urn"].endswith("::triton-ca")]
    ca_key = json.loads(ca["outputs"]["private_key"]["plaintext"]).splitlines()[2]
    assert holds(door, api.wake_token) == [paths.TERMS]
    assert holds(door, api.token) == holds(door, ca_key) == []
    assert holds(gpu, api.wake_token) == holds(gpu, stack.outputs["apiKey"]) == []
    for text in (stack.project.log, stack.project.export("do-gpu"), *api.user_data.values()):
        assert api.wake_token not in text
    report = as_json(stack.project, "status")
    assert (report["health"], report["door"]["phase"]) == ("ready", "awake")
    assert as_json(stack.project, "cost")["guard"] == "working"
    assert "embed" in stack.project.tritonup("logs").stdout
    assert "Installing the cost guard" in stack.project.tritonup("logs", "--source", "door").stdout


def test_a_held_request_outlives_a_new_key_and_an_update_that_fails_changes_nothing(stack):
    stack.sleep()
    stack.api.create_delay = 45
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(stack.caller.mark, "embed")
        wait_for(lambda: stack.gpus)
        assert "on a GPU" not in stack.up(apiKeys=["shop", "new"]).output
        assert held.result() == 1
    stack.api.create_delay = 1
    stack.sleep()
    write_embedder(stack.project.models, "embed", "1 / 0")
    assert "ZeroDivisionError" in stack.up(check=False).output
    wait_for(lambda: not stack.gpus)
    assert stack.caller.mark("embed") == 1
    write_embedder(stack.project.models, "embed", 2)
    stack.up()
    assert stack.caller.mark("embed") == 2
    stack.project.up("do-gpu", "--expect-no-changes")


def test_no_running_request_is_cut_off_and_none_is_lost_in_a_teardown(stack):
    stack.up(idleTimeout="5s")
    stack.sleep()
    stack.api.delete_delay, rented = 15, stack.rentals
    assert stack.caller.mark("embed", "wait 20") == 1
    [first] = stack.gpus
    deletion = ("DELETE", f"/v2/droplets/{first}")
    wait_for(lambda: any((one.method, one.path) == deletion for one in stack.api.requests))
    assert stack.gpus == [first]
    assert stack.caller.mark("embed") == 1
    assert stack.rentals == rented + 2


def test_the_door_deletes_a_gpu_that_is_off_and_serves_again_after_a_power_cut(stack, webhook):
    stack.project.tritonup("wake")
    stack.api.power_off(*stack.gpus)
    wait_for(lambda: not stack.gpus)
    assert "powered off" in webhook.texts[-1]
    stack.door.reboot()
    wait_for(lambda: stack.door.accepts(8000))
    assert wait_for(stack.answers, 600)


def test_an_update_of_the_doors_packages_restarts_it_only_once_it_is_asleep(stack):
    def gateway():
        return stack.door.run(f"systemctl show -p InvocationID {layout.GATEWAY_UNIT}").stdout

    stack.project.tritonup("wake")
    before = gateway()
    stack.door.run("touch /var/lib/dpkg/status")
    time.sleep(65)
    assert gateway() == before
    stack.project.tritonup("sleep")
    wait_for(lambda: gateway() != before)
    assert wait_for(stack.answers, 600)


def test_reap_and_alerts_delete_only_the_gpu_and_an_alert_stops_wakes(stack):
    project = stack.project
    project.tritonup("wake")
    project.tritonup("reap", "--now", "--stack", "do-gpu")
    assert stack.gpus == [] and stack.door.alive
    assert "tritonup wake" in project.run("python", "-c", ALERT).stdout
    answer = wait_for(lambda: (one := stack.ask()).status_code != 503 and [one])[0]
    assert (answer.status_code, answer.json()["error"]["code"]) == (402, "wakes_halted")
    assert "cost alert" in as_json(project, "status", code=1)["door"]["problems"][0]
    project.tritonup("wake")
    assert stack.caller.mark("embed") == 1


def test_a_job_and_a_client_that_trusts_only_the_public_ca_each_wake_it(rig):
    with Pebble(rig) as pebble, SleepingStack(rig, openai=None, **pebble.settings) as stack:
        stack.up()
        stack.sleep()
        text = {"name": "text", "shape": [1, 1], "datatype": "BYTES", "data": ["Hi"]}
        stock = Session(url := stack.outputs["httpUrl"], stack.outputs["apiKey"], None)
        options = {"json": {"inputs": [text]}, "verify": pebble.root_file, "timeout": 600}
        assert stock.post(f"{url}/v2/models/embed/infer", **options).ok
        stack.sleep()
        (stack.project.path / "rows.txt").write_text("one\ntwo\n")
        job = as_json(stack.project, "run", "embed", "--input", "rows.txt", "--output", "out.csv")
        assert (job["done"], job["server"], len(stack.gpus)) == (2, "left serving", 1)
        checks = as_json(stack.project, "doctor")["checks"]
        assert {one["name"]: one["state"] for one in checks}["Wake token"] == "ok"
        assert "idleTimeout" in refusal(stack.project, "extend", "--idle-timeout", "2h")


def test_turning_it_on_and_off_keeps_the_key_and_destroy_ends_a_wake(rig):
    with SleepingStack(rig, openai=None) as stack:
        stack.up(wakeOnRequest=False)
        assert "no front door" in refusal(stack.project, "wake")
        kept = [stack.outputs[name] for name in ("apiKey", "caCert")]
        for waking in (True, False, True):
            stack.up(wakeOnRequest=waking)
            assert [stack.outputs[name] for name in ("apiKey", "caCert")] == kept
            assert "1" in stack.project.tritonup("infer", "embed", "Hi").stdout
            assert len(stack.droplets) == 1 + waking
        stack.sleep()
        options = {"cwd": stack.project.path, "env": stack.project.env}
        with subprocess.Popen(["tritonup", "wake"], **options):
            wait_for(lambda: stack.gpus)
            stack.project.destroy("do-gpu")
        time.sleep(5)
        assert [one for one in stack.api.leftovers(tags=True) if stack.id[:8] in one] == []
