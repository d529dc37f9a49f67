"""The commands on a stack whose state holds a droplet. The droplet is a record, with no host."""

import json
import socket
import time

import pytest

from provisioning.credentials import new_key_pair
from tests.rig.digitalocean.api import DigitalOcean
from tests.rig.web import Reply, Server
from tests.support.project import Project
from tests.tritonup.guard.senders import SECRET, post, signed
from tests.tritonup.guard.support import HOUR, deletions, deploy, until
from tests.tritonup_cli.guard.support import as_json, import_state, receiving, states
from tritonup.guard import metrics, policy, watchdog

pytestmark = pytest.mark.integration

DYNAMIC = "pulumi-python:dynamic/tritonup"
ALERTS = {"TRITONUP_ALERT_SECRET": SECRET}
MODEL = {
    "name": "echo",
    "versions": ["1"],
    "max_batch_size": 0,
    "input": [{"name": "text", "data_type": "TYPE_STRING", "dims": [1]}],
    "output": [{"name": "same", "data_type": "TYPE_STRING", "dims": [1]}],
}


class Site:
    """A droplet of an hour's age, its stack, and a gateway. Its SSH port takes no connection."""

    def __init__(self, api, folder, listener, closed):
        self.api, self.project = api, Project(folder, env=api.env)
        self.project.init_stack("do-gpu", target="digitalocean")
        self.url = "http://{}:{}".format(*listener.getsockname())
        self.ssh_port = closed.getsockname()[1]
        self.silent_for, self.serving, self.on_inference = 0, True, None
        self.gateway = Server(listener, self._answer)

    def up(self, *, age=HOUR, **limits):
        self.number, self.ledger = deploy(self.api, project=self.project.name, age=age, **limits)
        self.id, key = self.ledger.identity.deployment_id, new_key_pair()
        access = {"address": "127.0.0.1", "port": self.ssh_port, "user": "root"}
        guard = {
            "deploymentId": self.id,
            "dropletId": str(self.number),
            "access": access | {"privateKey": key.private, "hostKeys": [key.public]},
            "apiUrl": self.api.url,
            "guardToken": self.api.guard_token,
        }
        urls = {"httpUrl": self.url, "grpcUrl": self.url, "metricsUrl": f"{self.url}/metrics"}
        import_state(
            self.project,
            "do-gpu",
            urls
            | {"deploymentId": self.id, "dropletId": str(self.number), "models": ["echo"]}
            | {"sshAddress": access["address"]},
            (f"{DYNAMIC}:DeploymentTag", self.id, {}),
            (f"{DYNAMIC}:GpuDroplet", self.id, {"dropletIds": [str(self.number)]}),
            (f"{DYNAMIC}:DropletGuard", self.number, guard),
        )

    def run_watchdog(self, seconds):
        state, token = str(self.project.workdir / "state.json"), self.api.guard_token
        unused = (f"{self.url}/metrics", "127.0.0.77", [])
        config = watchdog.Config(self.number, self.id, self.api.url, token, None, state, *unused)
        watchdog.run(config, self.ledger.started + seconds)

    def _answer(self, request):
        if request.path.endswith("/infer"):
            self.on_inference()
        if not self.serving:
            return Reply(502)
        if request.path == metrics.URL_PATH:
            then = time.time() + self.api.clock_offset - self.silent_for
            verdict = policy.decide(self.ledger, then, last_used=self.ledger.started)
            return Reply(200, metrics.render(self.ledger, verdict, then).encode())
        return Reply(200, json.dumps(MODEL).encode() if "/models/" in request.path else b"")


@pytest.fixture
def site(api, tmp_path):
    listener = socket.socket()
    listener.bind(("127.0.0.1", 0))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        made = Site(api, tmp_path, listener, closed)
        yield made
    made.gateway.close()


def test_a_renamed_stack_still_reaches_its_droplet_and_never_a_namesake(api, site):
    site.up(ttl=8 * HOUR)
    project = site.project
    namesake, _ = deploy(api, project=project.name, stack="prod", ttl=8 * HOUR)
    project.pulumi("stack", "rename", "prod")
    project.configure("prod", target="ssh")
    assert as_json(project, "extend", "--by", "1h")["deploymentId"] == site.id
    shown = as_json(project, "cost")
    assert (shown["state"], shown["server"]) == ("billing", f"droplet {site.number}")
    doomed = as_json(project, "reap", "--now", "--dry-run", "--stack", "prod")
    assert states(doomed) == {site.number: ("would tear down", "request")}
    with receiving(project, env=ALERTS) as (url, _):
        assert post(url, signed(stack="prod")) == 202
        until(lambda: site.number not in api.droplets)
    assert list(api.droplets) == [namesake]


def test_a_receiver_that_runs_through_a_rename_and_on_a_slow_clock_still_tears_down(api, site):
    api.clock_offset = 9 * HOUR
    site.up(age=-8 * HOUR, ttl=8 * HOUR)
    with receiving(site.project, env=ALERTS) as (url, _):
        site.project.pulumi("stack", "rename", "prod")
        assert post(url, signed()) == 202
        until(lambda: not api.droplets)


@pytest.mark.exhaustive
def test_a_renamed_project_still_reaches_its_droplet(site):
    site.up(ttl=8 * HOUR)
    project, file = site.project, site.project.path / "Pulumi.yaml"
    before = file.read_text()
    file.write_text(before.replace(project.name, "renamed"))
    by_name = as_json(project, "cost", "--stack", "do-gpu")
    assert (by_name["deploymentId"], by_name["guard"]) == (site.id, "not checked")
    file.write_text(before)
    project.pulumi("stack", "rename", "organization/renamed/do-gpu")
    file.write_text(before.replace(project.name, "renamed"))
    by_id = as_json(project, "cost", "--stack", "do-gpu")
    assert (by_id["deploymentId"], by_id["problems"]) == (site.id, [])


@pytest.mark.parametrize("command", ["cost", "status", "reap"])
def test_a_misspelt_target_is_an_error(site, command):
    site.project.configure("do-gpu", target="digitalocaen")
    refusal = site.project.tritonup(command, "--stack", "do-gpu", check=False)
    assert (refusal.code, "Did you mean `digitalocean`?" in refusal.stderr) == (1, True)


def test_an_empty_state_does_not_hide_a_droplet_of_its_name(api, site):
    _, made = deploy(api, project=site.project.name, ttl=8 * HOUR)
    refusal = site.project.tritonup("cost", check=False)
    assert (refusal.code, made.identity.deployment_id in refusal.stderr) == (1, True)


def test_a_part_of_an_id_is_refused_and_never_reads_as_gone(api, site):
    _, made = deploy(api, ttl=8 * HOUR)
    refusal = site.project.tritonup(
        "cost", "--deployment", made.identity.deployment_id[:8], check=False
    )
    assert (refusal.code, "16" in refusal.stderr) == (2, True)


def test_a_droplet_with_former_names_is_pointed_out_and_reached_by_its_id(api, site):
    number, made = deploy(api, project="former", ttl=8 * HOUR)
    by_id = ("--deployment", made.identity.deployment_id)
    for command in ("cost", "reap"):
        assert " ".join(by_id) in site.project.tritonup(command, "-s", "do-gpu").stdout
    site.project.configure("do-gpu", target="ssh")
    report = as_json(site.project, "reap", "--now", "-s", "do-gpu", *by_id)
    assert states(report) == {number: ("torn down", "request")}


def test_a_changed_target_does_not_hide_a_droplet_when_the_state_cannot_be_read(api, site):
    site.up(ttl=8 * HOUR)
    site.project.configure("do-gpu", target="ssh", ttl="8h")
    lost = {"PULUMI_BACKEND_URL": f"file://{site.project.workdir / 'missing'}"}
    assert as_json(site.project, "cost", "-s", "do-gpu", env=lost)["deploymentId"] == site.id


def test_only_the_droplets_own_team_can_say_that_it_is_gone(api, site):
    project, site.url = site.project, f"http://127.0.0.1:{site.ssh_port}"
    site.up(ttl=8 * HOUR)
    with DigitalOcean() as other:
        for command in (["status"], ["reap", "--dry-run"], ["reap", "--now", "-s", "do-gpu"]):
            refusal = project.tritonup(*command, check=False, env=other.env)
            assert refusal.code == 1
            assert f"{site.id} cannot be confirmed as gone" in refusal.output
            assert not any(said in refusal.output for said in (": gone", "No depl", "Destroyed"))
        with receiving(project, env=ALERTS | other.env) as (url, log):
            assert post(url, signed()) == 202
            until(lambda: "will be tried again" in log())
    assert deletions(api) == []
    api.droplets[site.number]["tags"].clear()
    assert "lacks the tag" in project.tritonup("cost", check=False).stderr
    api.remove_droplet(site.number)
    assert as_json(project, "cost")["state"] == "gone"


def test_cost_status_and_reap_agree_on_the_end_by_the_clouds_clock(api, site):
    api.clock_offset = -9 * HOUR
    site.up(age=10 * HOUR, ttl=8 * HOUR, idle_timeout=2 * HOUR)
    shown, spend = as_json(site.project, "cost"), status(site)["spend"]
    (server,) = as_json(site.project, "reap")["servers"]
    assert (shown["guard"], shown["cause"], spend["cause"]) == ("working", "idle", "idle")
    assert shown["endsAt"] == spend["endsAt"] == server["endsAt"]
    assert shown["secondsLeft"] == pytest.approx(HOUR, abs=400)
    assert shown["spentUsd"] == pytest.approx(0.76, abs=0.1)


def status(site, **options):
    return as_json(site.project, "status", "--interval", "0.1", **options)


def test_a_guard_that_is_not_working_promises_nothing_and_fails_each_command(api, site):
    site.up(ttl=8 * HOUR)
    site.silent_for = 600
    stale = site.project.tritonup("cost", check=False)
    assert (stale.code, "for 10 minutes" in stale.stdout) == (1, True)
    assert "Teardown: do not count on one" in stale.stdout

    site.silent_for = 0  # The heartbeat is still fresh just after the token has gone.
    api.revoke(api.guard_token)
    report = status(site, code=1, env={"DIGITALOCEAN_TOKEN": ""})
    assert (report["health"], report["guard"]) == ("ready", "not working")
    assert (report["spend"]["endsAt"], "was revoked" in report["notes"][0]) == (None, True)
    (server,) = as_json(site.project, "reap", code=1)["servers"]
    assert (server["endsAt"], "was revoked" in server["problems"][0]) == (None, True)
    assert api.guard_token not in site.project.log


def test_a_guard_that_cannot_be_reached_is_not_taken_to_work(site):
    site.up(ttl=8 * HOUR)
    site.serving = False
    assert "Could not check that the guard works" in site.project.tritonup("cost").stdout


def test_a_bulk_job_that_the_guard_ends_says_so_and_blames_no_row(api, site):
    def end():
        site.serving = False
        site.run_watchdog(8 * HOUR)

    site.up(ttl=8 * HOUR)
    site.on_inference = end
    (site.project.path / "rows.txt").write_text("one\n")
    files = ("--input", "rows.txt", "--output", "rows.jsonl")
    said = site.project.tritonup("infer", "echo", *files, "--patience", 0, check=False).stderr
    assert f"The cost guard deleted droplet {site.number}" in said
    assert "because of its ttl" in said
    assert "starts a new budget" in said
    assert "The same command resumes it" in said
    assert "crashing the server" not in said
