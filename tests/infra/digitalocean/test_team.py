import pytest

from infra.digitalocean.resources import DeploymentTagProvider, DropletGuardProvider
from infra.digitalocean.team import (
    DELETED_BY_HAND,
    WrongTeamError,
    require_guard_in_team,
    require_team,
)
from tritonup.guard.errors import GuardError
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError
from tritonup.targets.digitalocean.untagged import resource_name

ID = "0123456789abcdef"
NAMED = {"id": 1, "name": resource_name(ID), "droplet_ids": [], "tags": []}


@pytest.fixture
def client(digitalocean):
    return DigitalOceanApi(digitalocean.token, digitalocean.url, patience=0)


@pytest.mark.parametrize(
    "leave",
    [
        lambda api: api.tags.add(f"tritonup:{ID}"),
        lambda api: api.keys.update({1: NAMED}),
        lambda api: api.firewalls.update({1: NAMED}),
        lambda api: api.add_droplet(tags=[f"tritonup:{ID}:stack:do-gpu"]),
    ],
    ids=["tag", "key", "firewall", "droplet"],
)
def test_any_one_trace_of_the_deployment_proves_the_team(digitalocean, client, leave):
    digitalocean.add_droplet(tags=["tritonup:fedcba9876543210"])
    with pytest.raises(WrongTeamError, match=f"{DELETED_BY_HAND}={ID}"):
        require_team(client, ID)
    leave(digitalocean)
    require_team(client, ID)


def test_a_token_without_tag_read_proves_the_team_by_the_key(digitalocean):
    narrow = DigitalOceanApi(
        digitalocean.new_token("ssh_key:read", "droplet:read"), digitalocean.url
    )
    with pytest.raises(WrongTeamError):
        require_team(narrow, ID)
    digitalocean.keys[1] = NAMED
    require_team(narrow, ID)


def test_the_way_out_holds_for_one_deployment_only(client, monkeypatch):
    monkeypatch.setenv(DELETED_BY_HAND, ID)
    require_team(client, ID)
    with pytest.raises(WrongTeamError):
        require_team(client, "fedcba9876543210")


def test_an_outage_proves_nothing(digitalocean, client):
    digitalocean.fail(500, times=None)
    with pytest.raises(DigitalOceanError, match="500"):
        require_team(client, ID)


def test_the_providers_of_a_version_1_state_refuse_another_team(digitalocean, monkeypatch):
    monkeypatch.setattr("sys.tracebacklimit", 1000, raising=False)  # A refusal changes it.
    props = {"account": {"token": digitalocean.token, "apiEndpoint": digitalocean.url}}
    tag, guard = DeploymentTagProvider(), DropletGuardProvider()
    for step in (
        lambda: tag.read(ID, props),
        lambda: tag.diff(ID, {"exists": True}, props | {"exists": True}),
        lambda: tag.delete(ID, props),
        lambda: guard.delete("1", props | {"deploymentId": ID}),
    ):
        with pytest.raises(WrongTeamError):
            step()


def test_an_expired_token_in_the_state_does_not_block_a_guards_replacement(digitalocean):
    account = {"token": "dop_v1_expired", "apiEndpoint": digitalocean.url}
    DropletGuardProvider().delete("1", {"account": account, "deploymentId": ID})
    assert [request.status for request in digitalocean.requests] == [401]


def test_a_guard_token_of_another_team_is_refused(digitalocean, client):
    digitalocean.tags.add(f"tritonup:{ID}")
    require_guard_in_team(client, DigitalOceanApi(digitalocean.guard_token, digitalocean.url), ID)
    with digitalocean.another_team() as other, pytest.raises(GuardError, match="is of another"):
        require_guard_in_team(client, DigitalOceanApi(other.guard_token, client.url), ID)
