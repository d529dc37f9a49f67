"""Renting and replacing a droplet, against the stand-in API alone."""

from dataclasses import replace

import pytest
import stamina

from provisioning.credentials import new_key_pair
from tests.infra.digitalocean.support import BOTH_USD, H100, SMALL, ledger_of, only_droplet
from tests.tritonup.guard.support import HOUR, deploy
from tritonup.errors import DeployError
from tritonup.guard.extension import extended
from tritonup.guard.ledger import Limits
from tritonup.targets.digitalocean import droplet_tags, droplets, renting
from tritonup.targets.digitalocean.api import DigitalOceanApi
from tritonup.targets.digitalocean.cloud import DropletServer
from tritonup.targets.digitalocean.droplet_tags import Ending
from tritonup.targets.digitalocean.plan import plan_droplet
from tritonup.targets.digitalocean.settings import DropletGuardSettings

SETTINGS = DropletGuardSettings(target="digitalocean", guardToken="t", budgetUsd=14)


@pytest.fixture(autouse=True)
def _no_pauses_between_attempts():
    with stamina.set_testing(True, attempts=3, cap=True):
        yield


class Move:
    """A small droplet that has run for two hours, and is to become an H100."""

    def __init__(self, api):
        api.create_delay = api.delete_delay = 0
        self.api, self.client = api, DigitalOceanApi(api.token, api.url, patience=0)
        self.old, self.first = deploy(api, age=2 * HOUR, budget_usd=14)
        self.id = self.first.identity.deployment_id
        key = {"name": "key", "public_key": new_key_pair().public}
        self._key = self.client.call("POST", "/v2/account/keys", key)["ssh_key"]["fingerprint"]

    def rent(self, **changes):
        running, now = droplets.belonging_to(self.client, self.id), self.client.now()
        plan = plan_droplet(
            SETTINGS,
            running[-1] if running else None,
            identity=self.first.identity,
            hourly_usd=4.41,
            now=now,
            beside_usd=sum(one.hourly_usd for one in running),
            paused=droplets.paused(self.client, self.id),
        )
        image = "gpu-h100x1-base"
        order = renting.DropletOrder(
            "new", H100, "tor1", image, self._key, "", 4.41, plan.ledger, now
        )
        return renting.rent(self.client, replace(order, **changes))

    def calls(self):
        return [
            r.method for r in self.api.requests if "/v2/droplets" in r.path and r.method != "GET"
        ]

    def assert_continued(self, ledger, hourly_usd):
        assert ledger.started == self.first.started
        assert ledger.meter.hourly_usd == pytest.approx(hourly_usd)
        assert 1.52 <= ledger.meter.accrued_usd < 2.52


@pytest.fixture
def move(digitalocean):
    return Move(digitalocean)


def test_both_droplets_are_metered_until_the_old_one_is_deleted(move):
    new = move.rent()
    assert (move.calls(), new.status, new.size) == (["POST"], "active", H100)
    assert ledger_of(move.api.droplets[move.old]) == new.ledger
    move.assert_continued(new.ledger, BOTH_USD)

    renting.keep_only(move.client, new.id, move.id, 4.41)
    assert only_droplet(move.api)["id"] == new.id
    move.assert_continued(ledger_of(only_droplet(move.api)), 4.41)


@pytest.mark.parametrize(
    ("changes", "said"),
    [({"region": "fra1"}, "Try again later"), ({"region": "toronto"}, "invalid region")],
)
def test_a_refusal_that_is_not_for_quota_leaves_the_old_droplet_as_it_was(move, changes, said):
    with pytest.raises(DeployError, match=f"(?s){said}.*Droplet {move.old} .* goes on running"):
        move.rent(**changes)
    assert (move.calls(), ledger_of(only_droplet(move.api))) == (["POST"], move.first)


def test_only_a_refusal_for_quota_deletes_first(move):
    move.api.gpu_limit = 1
    new = move.rent()
    assert move.calls() == ["POST", "DELETE", "POST"]
    move.assert_continued(new.ledger, 4.41)
    renting.keep_only(move.client, new.id, move.id, 4.41)
    assert droplets.paused(move.client, move.id) is None


def test_the_old_droplet_is_not_given_up_for_one_that_is_listed_as_out_of_stock(move):
    move.api.gpu_limit = 1
    with pytest.raises(DeployError, match=r"might then be refused too. No stock."):
        move.rent(stock_advice="No stock.", sold_out=True)
    assert only_droplet(move.api)["id"] == move.old


def test_the_quota_takes_an_unproven_droplet_before_the_one_that_serves(move):
    move.api.gpu_limit = 2
    move.rent()
    third = move.rent(region="nyc2")
    assert set(move.api.droplets) == {move.old, third.id}
    move.assert_continued(ledger_of(move.api.droplets[move.old]), BOTH_USD)


@pytest.mark.parametrize("refused_for", ["stock", "quota"])
def test_the_spend_outlives_a_refusal_that_follows_the_deletion(move, refused_for):
    move.api.gpu_limit = 1 if refused_for == "stock" else 0
    move.api.out_of_stock.add(H100)
    with pytest.raises(DeployError, match=r"No droplet runs or bills now.*\$1\.[5-9]\d spent"):
        move.rent()
    assert move.api.droplets == {}

    move.api.gpu_limit, move.api.out_of_stock, move.api.clock_offset = 1, set(), 5 * HOUR
    move.assert_continued(move.rent().ledger, 4.41)  # The hours between are not charged.


def test_a_teardown_after_the_pause_starts_a_new_budget(move):
    paused = renting.retire(move.client, droplets.live(move.client, move.id), move.first)
    assert droplets.paused(move.client, move.id) == paused
    ending = Ending("budget", paused.meter.since + HOUR, 14, 2, 3)
    move.client.create_tag(droplet_tags.encode_ending(move.id, ending))
    assert droplets.paused(move.client, move.id) is None


@pytest.mark.parametrize("went_through", [True, False])
def test_a_create_whose_answer_is_lost_rents_one_droplet(move, went_through):
    move.api.fail(500, method="POST", path="/v2/droplets", after=went_through)
    new = move.rent()
    assert set(move.api.droplets) == {move.old, new.id}


def test_a_new_droplet_that_is_not_found_at_first_is_waited_for(move):
    move.api.fail(404, times=2, method="GET", path="/v2/droplets/")
    assert move.rent().status == "active"
    assert move.calls() == ["POST"]


def test_a_create_that_never_gets_a_verdict_says_that_a_droplet_may_bill(move):
    move.api.fail(503, times=None, method="POST", path="/v2/droplets")
    with pytest.raises(DeployError, match="may have been made all the same"):
        move.rent()
    assert set(move.calls()) == {"POST"}


def test_a_replacement_that_cannot_be_guarded_goes_and_stops_being_metered(move):
    new = move.rent()
    assert "was deleted" in renting.give_up(move.client, new.id, move.id)
    assert only_droplet(move.api)["size_slug"] == SMALL
    move.assert_continued(ledger_of(only_droplet(move.api)), 0.76)


def test_an_extension_reaches_both_droplets(move):
    new = move.rent()
    more = extended(new.ledger, to=Limits(), by=Limits(budget_usd=20))
    DropletServer(move.client, new).write(more)
    assert [ledger_of(one).limits.budget_usd for one in move.api.droplets.values()] == [34, 34]


def test_a_replacement_that_deletes_itself_stops_being_metered(move):
    new = move.rent()
    when = new.ledger.meter.since + HOUR
    move.client.create_tag(droplet_tags.encode_ending(move.id, Ending("idle", when, 7, new.id, 2)))

    def meter():
        old = droplets.read(move.client, move.old, move.id)
        return old.metered(old.ledger).meter

    assert meter().hourly_usd == BOTH_USD  # Its report is no proof that it has gone.
    move.api.remove_droplet(new.id)
    assert meter().spent(when + 10 * HOUR) == pytest.approx(1.52 + BOTH_USD + 7.6, abs=0.25)


def test_a_refusal_over_an_unpaid_bill_is_not_taken_for_a_missing_scope(move):
    def lock(request, reply):
        if request.method == "POST":
            reply.status, reply.body = 403, {"id": "forbidden", "message": "outstanding balance"}

    move.api.observer = lock
    with pytest.raises(DeployError, match="403: outstanding balance"):
        move.rent(region="fra1")


def test_a_droplet_without_any_tag_is_known_by_the_state_alone(move):
    move.api.droplets[move.old]["tags"] = []
    assert droplets.belonging_to(move.client, move.id) == []
    vouched = droplets.belonging_to(move.client, move.id, vouched=[str(move.old)])
    renting.restore_tag(move.client, vouched)
    assert [droplet.id for droplet in droplets.find(move.client, move.id)] == [move.old]
