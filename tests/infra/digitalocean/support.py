"""What the tests of a droplet deployment share."""

import copy
import json
import re

import pytest

from tests.rig.digitalocean.protocol import WITH_DROPLETS
from tests.support.environment import CHECKOUT
from tritonup.targets.digitalocean import droplets

SMALL, H100 = "gpu-4000adax1-20gb", "gpu-h100x1-80gb"
BOTH_USD = 0.76 + 4.41


@pytest.fixture
def api(rig):
    """The rig's DigitalOcean, which each test finds as new."""
    api = rig.digitalocean
    yield api
    api.empty()
    api.heal()
    api.requests.clear()
    rig.services.requests.clear()
    api.out_of_stock.clear()
    api.flavour, api.gpu_limit, api.delete_delay, api.observer = "bare", 64, 1, None


def token_from_the_guide(api, owner):
    """With the scopes in its row of the guide's table, and those that DigitalOcean's form adds."""
    guide = (CHECKOUT / "docs/targets/digitalocean.md").read_text()
    [row] = [line for line in guide.splitlines() if line.strip().startswith(f"| {owner} |")]
    return api.new_token(*re.findall(r"`([a-z_]+:[a-z]+)`", row), *WITH_DROPLETS)


def only_droplet(api):
    [droplet] = api.droplets.values()
    return droplet


def ledger_of(droplet):
    return droplets.Droplet.from_api(droplet).ledger


def refusal(project, **options):
    failed = project.up("do-gpu", check=False, **options)
    assert failed.code, failed.output
    return failed.output


def resources(project):
    state = json.loads(project.export("do-gpu"))["deployment"]
    return {one["urn"].rpartition("::")[2]: one.get("id") for one in state["resources"]}


def assert_another_team_is_refused(project, api, *commands):
    """Each command fails, and changes nothing in either team."""
    cloud = copy.deepcopy((api.droplets, api.keys, api.firewalls, api.tags))
    with api.another_team() as other:
        for command in commands:
            done = project.pulumi(*command.split(), "--yes", check=False, env=other.env)
            assert (done.code != 0, "of another team" in done.output) == (True, True), done.output
        # The probe of tag:create asks for a tag without a name, which makes none.
        assert {one.method for one in other.requests if one.body != {"name": ""}} == {"GET"}
        assert not other.tags
    assert (api.droplets, api.keys, api.firewalls, api.tags) == cloud
