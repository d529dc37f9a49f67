import re
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tritonup.guard.support import IDENTITY, T0, ledger, ledgers
from tritonup.guard.errors import LedgerError
from tritonup.guard.ledger import Identity, Ledger, Limits, Meter
from tritonup.targets.digitalocean import droplet_tags
from tritonup.targets.digitalocean.droplet_tags import Ending
from tritonup.targets.sagemaker.guard import endpoint_tags

BASE = "tritonup:0123456789abcdef"
# Deployed guards read and write these for ever: add cases, and change none.
TERMS = "r3:s1800000000:d1800036000:b20000000:i3600:m500000000:p1520000:g120:xd28800:xb14000000"
METER = "a1250000:h760000:t1800003600"
VERSION_1 = Ledger(
    Identity("0123456789abcdef", "My_shop.1", "do-gpu"),
    started=T0,
    meter=Meter(1.25, 0.76, T0 + 3600),
    limits=Limits(20, 36000, 3600, 500),
    configured=Limits(14, 28800),
    peak_hourly_usd=1.52,
    margin=120,
    revision=3,
)


def read(tags):
    (identity,) = droplet_tags.identities(tags)
    return droplet_tags.decode(identity, tags)


def test_version_1_keeps_its_form():
    on_droplet = [BASE, f"{BASE}:project:_my__shop_-1", f"{BASE}:stack:do-gpu"]
    on_droplet.append(f"{BASE}:v1:{TERMS}:{METER}")
    on_endpoint = {
        "tritonup:deployment": "0123456789abcdef",
        "tritonup:project": "My_shop.1",
        "tritonup:stack": "do-gpu",
        "tritonup:limits": f"v1:{TERMS}",
        "tritonup:meter": f"v1:{METER}",
    }
    assert (droplet_tags.encode(VERSION_1), read(on_droplet)) == (on_droplet, VERSION_1)
    assert endpoint_tags.encode(VERSION_1) == on_endpoint
    assert endpoint_tags.decode(on_endpoint) == VERSION_1
    report = f"{BASE}:ended:idle:v1:t1800000000:a1500000:n42:r3"
    assert droplet_tags.endings(IDENTITY.deployment_id, [report]) == [
        Ending("idle", T0, 1.5, 42, 3)
    ]


@given(ledgers)
def test_a_ledger_fits_each_clouds_rules_and_comes_back_whole(made):
    tags, pause = droplet_tags.encode(made), droplet_tags.encode_pause(made)
    assert all(re.fullmatch("[a-z0-9:_-]{1,255}", tag) for tag in (*tags, pause))
    assert droplet_tags.paused(IDENTITY.deployment_id, [*tags, pause]) == made
    assert read(tags[::-1]) == read([tag.upper() for tag in tags]) == made
    pairs = endpoint_tags.encode(made)
    assert all(re.fullmatch(r"[\w.:/=+@ -]{1,256}", value) for value in pairs.values())
    assert endpoint_tags.decode(pairs) == made


@given(st.lists(ledgers, min_size=3, max_size=3))
def test_every_state_within_a_change_of_tags_reads_as_the_old_or_the_new(wishes):
    old = replace(wishes[0], identity=IDENTITY)
    tags = ["team:ml", *droplet_tags.encode(old)]
    for wish in wishes[1:]:
        new = old.succeeded_by(
            replace(wish, identity=IDENTITY, started=old.started, revision=old.revision)
        )
        wanted = droplet_tags.encode(new, tags)
        steps = sorted(set(tags) ^ set(wanted))
        for count in range(len(steps) + 1):
            for done in combinations(steps, count):
                assert read(sorted(set(tags) ^ set(done))) in (old, new)
        assert read(wanted) == new
        assert "team:ml" in wanted
        assert len(wanted) <= 6
        assert droplet_tags.encode(new, wanted) == wanted
        old, tags = new, wanted


def test_all_readers_agree_after_two_writers_at_once():
    one, other = (droplet_tags.encode(ledger(budget_usd=usd)) for usd in (20, 30))
    assert read(one + other) == read(other + one)


def test_a_later_writer_may_add_fields_and_versions():
    tags = droplet_tags.encode(ledger(ttl=60))
    tags[-1] += ":zz7"
    assert read([*tags, f"{BASE}:v2:anything"]) == ledger(ttl=60)
    with pytest.raises(LedgerError, match="newer tritonup"):
        read([BASE, f"{BASE}:v2:anything"])


@pytest.mark.parametrize("record", ["v1", "v1:r1:s5", f"v1:{TERMS}:{METER}:b1", f"v1:{TERMS}:a-1"])
def test_a_damaged_record_is_an_error_and_never_a_deployment_without_limits(record):
    with pytest.raises(LedgerError, match="damaged"):
        read([BASE, f"{BASE}:{record}"])


@given(st.lists(st.sampled_from([*f"{TERMS}:{METER}".split(":"), "", "h0", "d1", "é", "9" * 30])))
def test_any_record_reads_or_raises_the_guards_own_error(parts):
    text = ":".join(["v1", *parts])
    with suppress(LedgerError):
        assert read([BASE, f"{BASE}:{text}"]).identity.deployment_id == IDENTITY.deployment_id
    with suppress(LedgerError):
        tags = endpoint_tags.encode(ledger()) | {endpoint_tags.LIMITS: text}
        assert endpoint_tags.decode(tags).identity == IDENTITY


def test_tags_that_only_resemble_ours_name_no_deployment():
    assert droplet_tags.identities(["tritonup", f"{BASE}0", f"x{BASE}", f"{BASE}:stack:a"]) == []
    assert not droplet_tags.belongs(f"{BASE}0", IDENTITY.deployment_id)
    assert endpoint_tags.identity({"tritonup:deployment": "mine"}) is None
