"""What stops a droplet from being rented, through the real Pulumi CLI. No host boots here."""

import re
import signal
import subprocess
from datetime import datetime, timedelta

import pytest

from tests.infra.digitalocean.support import (
    H100,
    assert_another_team_is_refused,
    refusal,
    resources,
)
from tests.rig.projects import scratch_project
from tests.support.triton import write_scale_model
from tritonup.targets.digitalocean import month_tags

pytestmark = pytest.mark.integration

SIZE = "gpu-4000adax1-20gb"


@pytest.fixture
def project(tmp_path, digitalocean):
    project = scratch_project(tmp_path, api=digitalocean, config={"models": ["scale"]})
    write_scale_model(project.models)
    yield project
    assert "Traceback" not in project.log


def deployments_tags(api):
    return [tag for tag in api.tags if not tag.startswith(month_tags.PREFIX)]


def test_a_preview_shows_the_price_and_the_limits_and_creates_nothing(project, digitalocean):
    digitalocean.sizes[SIZE]["price_hourly"] = 0.8
    digitalocean.clock_offset = -400 * 86400  # This computer's clock is more than a year ahead.
    shown = project.pulumi("preview").output
    ends = digitalocean.now() + timedelta(hours=14 / 0.8)
    promised = datetime.fromisoformat(re.search("Teardown: about (.{16})", shown)[1] + "Z")
    assert abs(promised - ends) < timedelta(hours=1)
    assert "costs $0.80 an hour, $595 a month (from DigitalOcean's API)" in shown
    assert "Worst case: $14.00" in shown or "Worst case: $13.9" in shown
    assert "cannot delete itself if you power it off" in shown
    assert "HostServer" in shown

    digitalocean.fail(500, times=99, method="GET", path="/v2/sizes")
    assert "costs $0.76 an hour, $565 a month (from a table of" in project.pulumi("preview").output
    assert digitalocean.leftovers(tags=True) == []


@pytest.mark.exhaustive
def test_wrong_settings_and_tokens_are_refused_before_anything_is_made(project, digitalocean):
    bad = refusal(project, env={"DIGITALOCEAN_TOKEN": "dop_v1_revoked"})
    assert "does not accept the token" in bad
    assert "dop_v1_revoked" not in bad

    project.configure("do-gpu", size="gpu-mi300x1-192gb")
    assert "has an AMD GPU" in refusal(project)

    project.configure("do-gpu", size=None, budgetUsd=None, monthlyBudgetUsd=None)
    assert "nothing limits what that may cost" in refusal(project)

    project.configure(
        "do-gpu",
        budgetUsd=14,
        monthlyBudgetUsd=100,
        guardToken=digitalocean.new_token("droplet:read"),
    )
    assert "`guardToken` lacks the scope droplet:delete" in refusal(project)
    assert digitalocean.leftovers(tags=True) == []


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"region": "toronto"}, "has no region `toronto`"),
        ({"monthlyLimitUsd": 100}, "is $900.00, and `monthlyLimitUsd` is $100.00"),
    ],
    ids=["region", "month"],
)
@pytest.mark.exhaustive
def test_the_preview_refuses(project, digitalocean, settings, said):
    digitalocean.month_to_date_usage = "900.00"
    project.configure("do-gpu", **settings)
    shown = project.pulumi("preview", check=False)
    assert (shown.code != 0, said in shown.output) == (True, True), shown.output


@pytest.mark.exhaustive
def test_quota_and_stock_each_have_their_message_and_destroy_finds_strays(project, digitalocean):
    # The token is in the stack's configuration here, where the other tests have it in the shell.
    project.set_secret("do-gpu", "digitalocean:token", project.env.pop("DIGITALOCEAN_TOKEN"))
    digitalocean.gpu_limit = 0
    quota = refusal(project)
    assert "422" in quota
    assert "the account has no GPU quota left" in quota
    assert "no stock" not in quota

    digitalocean.gpu_limit = 9
    digitalocean.sizes[SIZE]["regions"] = ["nyc2"]
    stock = refusal(project)
    assert "Size is not available in this region" in stock
    assert "`pulumi config set region nyc2`" in stock
    assert "GPU quota" not in stock

    [tag] = [tag for tag in digitalocean.tags if tag.count(":") == 1]
    digitalocean.add_droplet(name="left-by-a-killed-up", tags=[tag])
    stranger = digitalocean.add_droplet(name="stranger", tags=["tritonup:0123456789abcdef"])
    state = project.export("do-gpu")
    assert tag in state and digitalocean.token not in state
    project.destroy("do-gpu")
    assert list(digitalocean.droplets) == [stranger["id"]]
    assert deployments_tags(digitalocean) == ["tritonup:0123456789abcdef"]
    assert not digitalocean.keys
    assert not digitalocean.firewalls


def test_up_deletes_what_an_interrupted_one_left_out_of_the_state(project, digitalocean):
    for path in ("/v2/firewalls", "/v2/account/keys"):
        digitalocean.fail(500, method="POST", path=path, after=True)
    assert "already in use" in refusal(project)
    [tag] = deployments_tags(digitalocean)
    stray = digitalocean.add_droplet(tags=[tag])["id"]
    stranger = digitalocean.add_droplet(tags=["tritonup:0123456789abcdef"])["id"]
    before = digitalocean.leftovers()
    assert f"left droplet {stray} out of the state" in project.pulumi("preview").output
    assert digitalocean.leftovers() == before

    digitalocean.gpu_limit = 0  # So that it gets as far as the droplet, and no further.
    assert "Error creating droplet" in refusal(project)
    assert list(digitalocean.droplets) == [stranger]
    recorded = project.export("do-gpu")
    [key], [firewall] = digitalocean.keys, digitalocean.firewalls
    assert f'"{key}"' in recorded
    assert firewall in recorded


@pytest.fixture
def unguarded(project, digitalocean):
    """The id of a droplet that is in the state, and never got its guard."""

    def interrupt(request, _):  # One Ctrl-C lets the step that is under way end.
        if (request.method, request.path) == ("POST", "/v2/droplets"):
            up.send_signal(signal.SIGINT)

    digitalocean.observer = interrupt
    command = ["pulumi", "up", "--yes", "--skip-preview", "--non-interactive"]
    with subprocess.Popen(command, cwd=project.path, env=project.env) as up:
        assert up.wait(timeout=600) != 0
    [unguarded], digitalocean.observer = digitalocean.droplets, None
    assert "triton-gpu" in resources(project)
    return unguarded


@pytest.mark.exhaustive
def test_reap_now_destroys_a_stack_whose_droplet_has_lost_its_tags(
    project, digitalocean, unguarded
):
    digitalocean.droplets[unguarded]["tags"].clear()
    said = project.tritonup("reap", "--now", "--stack", "do-gpu", check=False).output
    assert (digitalocean.leftovers(), "Destroyed the stack" in said) == ([], True)


@pytest.mark.exhaustive
def test_a_droplet_without_a_guard_does_not_wait_for_its_successor(
    project, digitalocean, unguarded
):
    digitalocean.out_of_stock.add(H100)
    project.configure("do-gpu", size=H100)
    said = refusal(project)
    assert f"left droplet {unguarded} out" in said
    assert "continues the budget" in said
    assert digitalocean.droplets == {}


@pytest.mark.exhaustive
def test_another_teams_token_is_refused_and_there_is_a_way_out(project, digitalocean):
    digitalocean.gpu_limit = 0
    refusal(project)
    [tag] = deployments_tags(digitalocean)
    recorded = resources(project)
    commands = ("up --refresh=false", "refresh", "destroy")
    assert_another_team_is_refused(project, digitalocean, *commands)
    assert resources(project) == recorded

    digitalocean.empty()
    way_out = re.search(r"(TRITONUP_\w+)=(\w+)", project.destroy("do-gpu", check=False).output)
    assert tag.endswith(way_out[2])
    assert "triton-tag" in project.export("do-gpu")
    project.destroy("do-gpu", env={way_out[1]: way_out[2]})
    assert "triton-tag" not in project.export("do-gpu")
