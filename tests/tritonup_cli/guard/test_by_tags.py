"""The guard's commands where there is no Pulumi state: the tags are all that they have."""

import shlex
import sys
from dataclasses import replace

import pytest
import yaml

from tests.support.environment import CHECKOUT
from tests.support.project import Project
from tests.tritonup.guard.senders import SECRET, alertmanager, post, signed
from tests.tritonup.guard.support import HOUR, deletions, deploy, until
from tests.tritonup_cli.guard.support import as_json, receiving, states
from tritonup.targets.digitalocean import droplet_tags
from tritonup.targets.digitalocean.droplet_tags import Ending

pytestmark = pytest.mark.integration


@pytest.fixture
def project(api, tmp_path):
    made = Project(tmp_path, env=api.env)
    made.configure("do-gpu", target="digitalocean")
    return made


def report_ending(api, droplet_id, made, cause):
    ending = Ending(cause, made.started + HOUR, 0.76, droplet_id, made.revision)
    api.tags.add(droplet_tags.encode_ending(made.identity.deployment_id, ending))


def test_reap_takes_what_is_past_a_limit_and_nothing_else(api, project, webhook, tmp_path):
    project.path = tmp_path  # Not even a project's folder.
    api.max_per_page, api.month_to_date_usage, api.delete_delay = 3, "250.00", 0.3
    due = {
        deploy(api, age=3 * HOUR, ttl=2 * HOUR)[0]: "ttl",
        deploy(api, age=4 * HOUR, size="gpu-h100x1-80gb", budget_usd=14)[0]: "budget",
        deploy(api, budget_usd=14, monthly_limit_usd=200)[0]: "monthly",
    }
    api.power_off(next(iter(due)))
    stuck, made = deploy(api, budget_usd=14, idle_timeout=HOUR)
    report_ending(api, stuck, made, "idle")
    due[stuck] = "idle"
    within = deploy(api, age=4 * HOUR, budget_usd=14, idle_timeout=60, monthly_limit_usd=300)[0]
    unlimited = deploy(api, age=999 * HOUR)[0]
    foreign = api.add_droplet(tags=["tritonup", "gpu"])["id"]
    gone, made = deploy(api, idle_timeout=HOUR)
    report_ending(api, gone, made, "idle")
    api.remove_droplet(gone)
    others = {
        within: ("within limits", "budget"),
        unlimited: ("within limits", None),
        gone: ("gone", "idle"),
    }
    env = {"TRITONUP_NOTIFY_URL": webhook.url}

    rehearsal = as_json(project, "reap", "--dry-run", env=env)
    assert states(rehearsal) == others | {n: ("would tear down", why) for n, why in due.items()}
    assert {request.method for request in api.requests} == {"GET"}
    assert webhook.texts == []

    api.fail(429, method="GET")
    api.fail(500, method="DELETE", times=3)
    report = as_json(project, "reap", env=env)
    assert states(report) == others | {n: ("torn down", why) for n, why in due.items()}
    assert set(api.droplets) == {within, unlimited, foreign}
    assert sum("Tearing down" in text for text in webhook.texts) == 4
    assert sum("confirms" in text for text in webhook.texts) == 4


def test_reap_fails_for_what_it_cannot_judge_or_confirm_and_goes_on(api, project, webhook):
    damaged, _ = deploy(api, ttl=60)
    api.droplets[damaged]["tags"][-1] += ":?"
    lingering, _ = deploy(api, ttl=60)
    blind, _ = deploy(api, budget_usd=14, monthly_limit_usd=1)
    api.delete_delay, webhook.status = 3600, 500
    env = {"DIGITALOCEAN_TOKEN": api.guard_token, "TRITONUP_NOTIFY_URL": webhook.url}
    result = project.tritonup("reap", "--timeout", "1s", check=False, env=env)
    assert result.code == 1
    for said in ("are damaged", f"not confirmed that droplet {lingering}", "billing:read"):
        assert said in result.stdout
    assert deletions(api) == [f"/v2/droplets/{lingering}"]
    assert blind in api.droplets


def test_reap_now_deletes_by_id_and_never_by_a_name_that_a_teammate_may_share(api, project):
    teammates, theirs = deploy(api, project=project.name, budget_usd=14)
    others = {deploy(api, ttl=60)[0], deploy(api, project=project.name, stack="prod", ttl=60)[0]}
    assert project.tritonup("reap", "--now", check=False).code == 2
    refusal = project.tritonup("reap", "--now", "--stack", "do-gpu", check=False)
    assert (refusal.code, deletions(api)) == (1, [])
    assert "the state cannot be read" in refusal.stderr
    assert f"`tritonup reap --now --deployment {theirs.identity.deployment_id}`" in refusal.stderr

    mine, made = deploy(api, project=project.name, budget_usd=14)
    report = as_json(project, "reap", "--now", "--deployment", made.identity.deployment_id)
    assert states(report) == {mine: ("torn down", "request")}
    assert set(api.droplets) == {teammates, *others}


def test_an_alert_deletes_by_id_and_never_by_a_name_that_a_teammate_may_share(api, project):
    teammates, _ = deploy(api, project=project.name, budget_usd=14)
    env = {"TRITONUP_ALERT_SECRET": SECRET}
    with receiving(project, "--stack", "do-gpu", env=env) as (url, log):
        until(lambda: "an alert that names no deployment" in log())
        assert post(url, signed()) == 202
        until(lambda: "It may be somebody else's" in log())
        mine, made = deploy(api, project=project.name, budget_usd=14)
        assert post(url, signed(deploymentId=made.identity.deployment_id)) == 202
        until(lambda: mine not in api.droplets)
    assert list(api.droplets) == [teammates]


def test_reap_without_a_cloud_to_look_in_is_a_failure(project):
    for token, said in [("", "no cloud to look in"), ("dop_v1_wrong", "does not accept the token")]:
        result = project.tritonup("reap", check=False, env={"DIGITALOCEAN_TOKEN": token})
        assert result.code == 1
        assert said in result.stderr


@pytest.mark.parametrize("command", ["cost", "reap"])
def test_a_mistyped_stack_does_not_pass_for_one_without_a_server(project, command):
    result = project.tritonup(command, "--stack", "do-gp", check=False)
    assert result.code == 1
    assert "Did you mean `do-gpu`?" in result.stderr


def test_a_stack_that_was_only_initialised_has_no_server(project):
    project.init_stack("fresh", target="digitalocean")
    assert as_json(project, "cost", "--stack", "fresh") == {"state": "no server"}


def test_without_a_state_no_server_is_never_taken_for_granted(api, project):
    _, renamed = deploy(api, project="former", budget_usd=14)
    refusal = project.tritonup("cost", "--stack", "do-gpu", check=False)
    assert refusal.code == 1
    assert f"of former/do-gpu has the id {renamed.identity.deployment_id}" in refusal.stderr


def test_cost_has_the_spend_that_up_carries_between_two_droplets(api, project):
    droplet_id, made = deploy(api, budget_usd=14)
    api.remove_droplet(droplet_id)
    stopped = replace(made, meter=made.meter.at_rate(0, made.started + HOUR))
    api.tags.add(droplet_tags.encode_pause(stopped))
    said = project.tritonup("cost", "-s", "do-gpu", "--deployment", made.identity.deployment_id)
    assert "the budget from the $0.76 spent" in said.stdout
    assert "new budget" not in said.stdout


def test_a_token_that_is_shown_no_tags_does_not_pass_for_an_empty_account(api, project):
    deploy(api, ttl=60)
    env = {"DIGITALOCEAN_TOKEN": api.new_token("droplet:read", "droplet:delete")}
    assert "tag:read" in as_json(project, "reap", code=1, env=env)["problems"][0]


def test_extend_leaves_alone_and_cost_doubts_a_server_that_is_known_only_by_name(api, project):
    _, theirs = deploy(api, project=project.name, budget_usd=14)
    refusal = project.tritonup("extend", "--stack", "do-gpu", "--add-usd", "5", check=False)
    assert (refusal.code, {request.method for request in api.requests}) == (1, {"GET"})
    assert f"add `--deployment {theirs.identity.deployment_id}`" in refusal.stderr
    shown = as_json(project, "cost", "--stack", "do-gpu")
    assert shown["budgetUsd"] == 14
    assert "It may be somebody else's" in shown["problems"][0]


def test_extend_moves_the_limits_that_cost_shows_and_reap_obeys(api, project):
    droplet_id, made = deploy(api, project=project.name, age=10 * HOUR, budget_usd=7, ttl=9 * HOUR)
    stack = ("--stack", "do-gpu", "--deployment", made.identity.deployment_id)
    assert project.tritonup("extend", *stack, "--by", "2", check=False).code == 2
    half = project.tritonup("extend", *stack, "--by", "3h", check=False)
    assert half.code == 1
    assert "still past its budget" in half.stderr
    assert "budget $12.00, ttl 12h" in project.tritonup("extend", *stack, "--add-usd", "$5").stdout

    shown = as_json(project, "cost", *stack)
    assert shown["spentUsd"] == pytest.approx(7.6, abs=0.1)
    assert 2 * HOUR - 400 < shown["secondsLeft"] <= 2 * HOUR
    assert (shown["budgetUsd"], shown["cause"], shown["inferences"]) == (12, "ttl", None)
    assert (shown["problems"], shown["guard"]) == ([], "not checked")
    assert states(as_json(project, "reap")) == {droplet_id: ("within limits", "ttl")}


def test_alerts_tears_down_once_even_when_killed_in_between(api, project, webhook):
    droplet_id, made = deploy(api, project=project.name, budget_usd=14)
    other, _ = deploy(api, budget_usd=14)
    named = ("--stack", "do-gpu", "--deployment", made.identity.deployment_id)
    env = {"TRITONUP_ALERT_SECRET": SECRET, "TRITONUP_NOTIFY_URL": webhook.url}
    request = signed(reason="over the team's cap")
    with receiving(project, *named, env=env) as (url, log):
        assert post(url, signed(secret="x" * 20)) == 401
        assert post(url, signed(deploymentId="f" * 16)) == 202
        assert post(url, alertmanager(age=2 * HOUR)) == 202  # From before this deployment.
        until(lambda: log().count("Nothing to tear down") == 2)
        api.fail(500, times=None)
        assert [post(url, request), post(url, alertmanager())] == [202, 202]
    api.heal()
    assert deletions(api) == []

    with receiving(project, *named, env=env) as (url, log):
        until(lambda: "Nothing to tear down" in log())
        assert post(url, request) == 200
    assert (deletions(api), list(api.droplets)) == ([f"/v2/droplets/{droplet_id}"], [other])
    assert "because of an alert (over the team's cap)" in webhook.texts[0]


def test_alerts_does_not_start_without_a_way_to_tell_who_sent_one(project):
    env = {"TRITONUP_ALERT_SECRET": "short"}
    result = project.tritonup("alerts", "--stack", "do-gpu", check=False, env=env)
    assert result.code == 1
    assert "at least 16 characters" in result.stderr


def test_the_documented_signed_request_tears_down(api, project):
    _, made = deploy(api, project=project.name, budget_usd=14)
    named = ("--stack", "do-gpu", "--deployment", made.identity.deployment_id)
    example = (CHECKOUT / "docs/guides/alerts.md").read_text().split("```python")[1].split("```")[0]
    env = {"TRITONUP_ALERT_SECRET": SECRET}
    with receiving(project, *named, env=env) as (url, _):
        script = example.replace("http://127.0.0.1:9095", url)
        assert project.run(sys.executable, "-c", script, env=env).stdout == "202\n"
        until(lambda: not api.droplets)


def test_the_example_workflows_step_reaps_with_its_other_secrets_unset(api, project):
    deploy(api, project=project.name, ttl=60)
    workflow = yaml.safe_load((CHECKOUT / "examples/reap.yml").read_text())
    step = workflow["jobs"]["reap"]["steps"][-1]
    # GitHub passes a secret that is not set as empty text.
    project.run(*shlex.split(step["run"]), env=dict.fromkeys(step["env"], "") | api.env)
    assert api.droplets == {}
