"""The parts around the real provider that can be tried without downloading it."""

import json
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.rig.aws.fixtures import needs_instances
from tests.rig.aws.provider import PROVIDER as STAND_IN
from tests.rig.aws.terraform import values
from tests.rig.aws.terraform.enclosure import Enclosure
from tests.rig.aws.terraform.kinds import KINDS
from tests.rig.aws.terraform.protocol import LIST, messages
from tests.rig.cache import sh
from tests.rig.plugin import UNKNOWN, Refused

RULE = {"attributes": [{"name": "max_age"}, {"name": "id", "computed": True}]}
BLOCK = messages.Block(
    attributes=[{"name": "name"}, {"name": "tags"}, {"name": "arn", "computed": True}],
    nested=[{"name": "rule", "block": RULE, "nesting": LIST}],
)
THROUGH_THE_PROXY = """import http.client, sys
proxy = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=60)
proxy.request("GET", "http://elsewhere.test/")
print(proxy.getresponse().status)
"""


def test_both_providers_know_the_same_types():
    assert KINDS.keys() == STAND_IN.resources.keys()


@pytest.mark.parametrize("rule", [{"rules": [{"maxAge": 3}]}, {"rule": {"maxAge": 3}}])
def test_arguments_are_renamed_and_completed_but_the_keys_of_a_map_stay(rule):
    config = values.configuration(BLOCK, {"name": UNKNOWN, "tags": {"costCentre": "x"}, **rule})

    assert config == {
        "name": values.NOT_YET,
        "tags": {"costCentre": "x"},
        "arn": None,
        "rule": [{"max_age": 3, "id": None}],
    }
    assert values.outputs(config) == {"name": UNKNOWN, "tags": {"costCentre": "x"}}


def test_an_argument_that_the_provider_lacks_is_refused():
    with pytest.raises(Refused, match="no argument for minAge"):
        values.configuration(BLOCK, {"rules": [{"minAge": 3}]})


def test_a_proposal_keeps_what_was_computed_and_drops_what_the_user_removed():
    prior = {"name": "old", "tags": {}, "arn": "arn:one", "rule": [{"max_age": 3, "id": "r"}]}

    proposed = values.proposal(BLOCK, prior, values.configuration(BLOCK, {"rule": {"maxAge": 3}}))

    assert proposed["name"] is None
    assert [key for key in prior if values.differs(prior[key], proposed[key])] == ["name"]


@needs_instances
def test_the_enclosure_has_only_loopback_and_notices_a_call_for_another_host(cloud):
    address = urlsplit(cloud.url)
    with closing(Enclosure(cloud)) as enclosure:
        inside = ("nsenter", f"--net={enclosure.path}")
        links = json.loads(sh(*inside, "ip", "-json", "link", "show", "up"))
        routes = sh(*inside, "ip", "route")
        said = sh(*inside, sys.executable, "-c", THROUGH_THE_PROXY, address.port)

    assert ([link["ifname"] for link in links], routes) == (["lo"], "")
    assert (said, enclosure.strays) == ("403\n", ["elsewhere.test"])
