"""What a front door does with `wakeToken`, against the stand-in API."""

import json
import re
from dataclasses import asdict, replace

import pytest

from provisioning import credentials
from tests.infra.digitalocean.support import H100, SMALL
from tests.rig.digitalocean.protocol import WITH_DROPLETS
from tests.support.environment import CHECKOUT
from tritonup.errors import SettingsError
from tritonup.guard import policy
from tritonup.guard.errors import GuardError, MonthUsedError
from tritonup.guard.ledger import Identity, Limits
from tritonup.guard.month_record import MonthRecord
from tritonup.progress import silent
from tritonup.settings import parse_settings
from tritonup.targets.digitalocean import door_plan, door_tokens, doors, droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi
from tritonup.targets.digitalocean.door_rentals import DoorCloud
from tritonup.targets.digitalocean.month_tags import TagStore
from tritonup.targets.digitalocean.offer import find_offers
from tritonup.wake import rentals
from tritonup.wake.terms import IDLE_MARGIN_SECONDS, Terms

ID, MONTH = "0123456789abcdef", "0123456789ab"
STACK = {"target": "digitalocean", "wakeOnRequest": True, "monthlyBudgetUsd": 20}
STACK |= {"wakeToken": "one", "guardToken": "other"}


@pytest.fixture
def api(digitalocean):
    digitalocean.create_delay = digitalocean.delete_delay = 0
    digitalocean.per_minute = 5000
    # Mid-month, so that no test meets a month's end.
    digitalocean.clock_offset = (15 - digitalocean.now().day) * 86400
    return digitalocean


@pytest.fixture
def own(api):
    return DigitalOceanApi(api.token, api.url)


def guides_scopes():
    guide = (CHECKOUT / "docs/guides/wake.md").read_text()
    [paragraph] = [one for one in guide.split("\n\n") if "`droplet:create`" in one]
    return re.findall(r"`([a-z_]+:[a-z]+)`", paragraph)


@pytest.fixture
def door(api, own):
    body = {"name": "key", "public_key": credentials.new_key_pair().public}
    key = own.call("POST", "/v2/account/keys", body)["ssh_key"]["fingerprint"]
    token = api.new_token(*guides_scopes(), *WITH_DROPLETS)

    def make(budget=20, cloud=None, **limits):
        plain = DoorCloud(token, "gpu", [SMALL, H100], "tor1", None, key, "", MONTH, 6)
        identity, text = Identity(ID, "shop", "do-gpu"), json.dumps(asdict(plain) | (cloud or {}))
        terms = Terms("digitalocean", identity, Limits(**limits), budget, api_url=api.url)
        return rentals.rentals_for(replace(terms, cloud=text))

    return make


def month(own):
    return MonthRecord(TagStore(own), MONTH).read(own.now())


def test_short_wakes_count_their_minimum_and_stop_before_the_cap(api, own, door):
    cloud, wakes = door(budget=6.3), 0
    with pytest.raises(rentals.MonthUsedError, match=r"\$6\.30"):
        while wakes < 10:
            cloud.delete(cloud.rent("", silent).id, policy.IDLE)
            api.clock_offset += 2
            wakes += 1
    assert wakes == 4  # Five minutes at $0.76 are 6.3 cents.
    assert month(own).charges == {"door": 6} and 6.25 < month(own).spent_usd <= 6.3
    assert api.droplets == {}


def test_a_wake_has_its_own_limits_and_a_later_idle_timeout(api, door):
    door(budget_usd=3, ttl=7200, idle_timeout=600).rent("", silent)
    [ledger] = (droplets.Droplet.from_api(one).ledger for one in api.droplets.values())
    assert ledger.limits == Limits(3, 7200, 600 + IDLE_MARGIN_SECONDS)
    assert ledger.allowance.usd == 14


def test_no_stock_moves_on_to_the_next_size_within_the_highest_price(api, own, door):
    api.out_of_stock.add(SMALL)
    with pytest.raises(rentals.NotRentedError, match="not available"):
        door(cloud={"most_hourly_usd": 2}).rent("", silent)
    assert (month(own).spent_usd, month(own).reserved_usd) == (6, 0)
    api.clock_offset += 2
    assert api.droplets[int(door().rent("", silent).id)]["size_slug"] == H100


def test_lowered_limits_hold_for_the_gpu_that_is_awake(api, door):
    door().rent("", silent)
    api.clock_offset += 3600
    assert [one.verdict.due for one in door().servers()] == [False]
    for lowered, cause in ((door(budget=6.5), policy.MONTH), (door(ttl=60), policy.TTL)):
        assert [(one.verdict.due, one.verdict.cause) for one in lowered.servers()] == [
            (True, cause)
        ]


def test_the_accounts_limit_stops_wakes(api, door):
    api.month_to_date_usage = "300"
    with pytest.raises(rentals.MonthUsedError, match="monthlyLimitUsd"):
        door(monthly_limit_usd=200).rent("", silent)


def test_a_gpu_that_has_lost_its_tags_is_still_deleted(api, door):
    cloud = door()
    gpu = cloud.rent("", silent)
    api.droplets[int(gpu.id)]["tags"] = []
    assert [one.verdict.due for one in cloud.servers(gpu.id)] == [True]
    cloud.delete(gpu.id, policy.REQUEST)
    assert api.droplets == {}


def test_past_wakes_leave_no_tags_but_the_months(api, door):
    cloud = door()
    gpu = cloud.rent("", silent)
    cloud.keep_books()
    assert not cloud.servers()[0].verdict.due
    cloud.delete(gpu.id, policy.IDLE)
    cloud.keep_books()
    assert [tag for tag in api.tags if tag.startswith(f"tritonup:{ID}:v1")] == []


def test_attempts_that_found_no_stock_leave_nothing_in_the_record(api, door):
    cloud = door()
    cloud.keep_books()
    before = set(api.tags)
    api.out_of_stock |= {SMALL, H100}
    with pytest.raises(rentals.NotRentedError):
        cloud.rent("", silent)
    cloud.keep_books()
    assert api.tags == before


def test_a_woken_gpu_goes_even_if_its_door_has_gone_first_and_a_plain_one_stays(api, own, door):
    volume = doors.ensure_volume(own, ID, "tor1", 20)
    door(cloud={"volume": volume}).rent("", silent)
    doors.delete_volumes(own, ID)
    assert (api.droplets, api.volumes) == ({}, {})
    api.clock_offset += 2
    door().rent("", silent)
    plain = api.add_droplet(tags=[f"tritonup:{ID}"])
    doors.close(own, ID)
    assert list(api.droplets) == [plain["id"]]


def test_an_alert_halts_an_older_door_until_it_is_overruled(api, own, door):
    cloud, now = door(), api.now().timestamp()
    assert not doors.halt(own, ID, now)
    api.add_droplet(size="s-1vcpu-1gb", tags=[doors.tag(ID)])
    assert not doors.halt(own, ID, now - 60) and not cloud.halted_since(0)
    assert doors.halt(own, ID, now + 5) and cloud.halted_since(now)
    assert not cloud.halted_since(now + 10)
    assert doors.halt(own, ID, now + 5) and not cloud.halted_since(now + 10)  # The same again.
    assert cloud.servers() == []


@pytest.mark.parametrize("scope", door_tokens.WAKE_SCOPES)
def test_each_missing_scope_is_named_and_the_probe_changes_nothing(api, scope):
    token = api.new_token(*{*guides_scopes(), *WITH_DROPLETS} - {scope})
    with pytest.raises(GuardError, match=rf"`wakeToken` lacks [^.]*{scope}[^.]*, so"):
        door_tokens.check_wake_token(DigitalOceanApi(token, api.url), cache=True, bill=True)
    assert api.leftovers(tags=True) == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"monthlyBudgetUsd": None}, "monthlyBudgetUsd"),
        ({"wakeToken": None}, "wakeToken"),
        ({"guardToken": None, "allowUnguardedDroplet": True}, "guardToken"),
        ({"region": ["tor1", "nyc2"]}, "`region` must name one"),
        ({"wakeOnRequest": False, "awake": "8-18 UTC"}, "`awake` needs `wakeOnRequest`"),
        ({"awake": "weekdays 8-18"}, "time zone"),
        ({"wakeWait": "2h"}, "at most 50m"),
    ],
)
def test_settings_that_cannot_work_are_refused(change, named):
    given = {key: value for key, value in (STACK | change).items() if value is not None}
    with pytest.raises(SettingsError, match=named):
        door_plan.require_settings(parse_settings(given, secret_keys=["wakeToken", "guardToken"]))


def test_the_preview_deducts_the_door_and_the_cache_first(api, own):
    given = STACK | {"wakeCacheGb": 100, "awake": "weekdays 8-18 UTC"}
    settings = parse_settings(given, secret_keys=["wakeToken", "guardToken"])
    size = door_plan.cheapest_size(own.sizes(), "tor1", 0)
    offer = find_offers([SMALL], ["tor1"], own.sizes(), None)
    text = " ".join(door_plan.preview_lines(settings, size, offer, month(own)))
    for part in ("$6.05 a month", "100 GiB $10.00", "$3.95 is left", "will end them early"):
        assert part in text
    with pytest.raises(MonthUsedError, match="no room"):
        door_plan.require_room(settings, offer, 19.99, own.now())
    assert door_plan.cheapest_size(own.sizes(), "tor1", 15 << 30)["disk"] == 50
