"""Lists of sizes, leases and the monthly record around a create, against the stand-in API alone."""

from dataclasses import replace

import pytest
import stamina

from provisioning.credentials import new_key_pair
from tests.infra.digitalocean.support import BOTH_USD, H100, SMALL, ledger_of, only_droplet
from tests.rig.digitalocean.protocol import WITH_DROPLETS
from tests.tritonup.check.support.build import X_TO_Y, python_model, write
from tests.tritonup.guard.support import HOUR, IDENTITY
from tritonup.check import check_deployment
from tritonup.errors import DeployError, RepositoryError, SettingsError
from tritonup.guard import leases, months, policy, teardown
from tritonup.guard.errors import GuardError, MonthUsedError
from tritonup.guard.extension import extended
from tritonup.guard.ledger import Limits
from tritonup.guard.month_record import MonthRecord
from tritonup.settings import parse_settings
from tritonup.targets.digitalocean import creating, droplets, month, renting
from tritonup.targets.digitalocean.cloud import Team
from tritonup.targets.digitalocean.creating import DropletOrder, NoStockError, QuotaError
from tritonup.targets.digitalocean.offer import find_offers
from tritonup.targets.digitalocean.plan import plan_droplet

L40S, ID = "gpu-l40sx1-48gb", IDENTITY.deployment_id
JOB, OTHER_JOB = "a" * 16, "b" * 16


@pytest.fixture(autouse=True)
def _no_pauses_between_attempts():
    with stamina.set_testing(True, attempts=3, cap=True):
        yield


def settings_of(**values):
    given = {key: value for key, value in values.items() if value is not None}
    return parse_settings({"target": "digitalocean", "guardToken": "t"} | given)


class Stack:
    """Plans and rents as `pulumi up` does, early in a month."""

    def __init__(self, api):
        api.create_delay = api.delete_delay = 0
        now = api.now().timestamp()
        api.clock_offset = months.start(months.of(now) + 1) + HOUR - now
        self.api, self.team = api, Team(api.token, api.url, patience=0)
        key = {"name": "key", "public_key": new_key_pair().public}
        self._key = self.team.call("POST", "/v2/account/keys", key)["ssh_key"]["fingerprint"]

    @property
    def record(self):
        return MonthRecord(self.team.month_store(), "00ab12cd34ef")

    def plan(self, *, job=None, replacing=False, **values):
        settings = settings_of(**{"monthlyBudgetUsd": 20} | values)
        offer = find_offers(settings.sizes, settings.regions, None, settings.max_hourly_usd)
        spend, budget = month.settle_missing(self.team, self.record), settings.monthly_budget_usd
        live = droplets.live(self.team, ID)
        return offer, plan_droplet(
            settings,
            live,
            identity=IDENTITY,
            hourly_usd=offer.hourly_usd,
            now=self.team.now(),
            beside_usd=live.hourly_usd if live and replacing else 0,
            paused=None if live else droplets.paused(self.team, ID),
            allow=lambda one: self.record.allow(one, budget, spend) if budget else one,
            job=job,
        )

    def rent(self, *, job=None, **values):
        offer, plan = self.plan(job=job, replacing=True, **values)
        place = (offer.size, offer.region, offer.image)
        order = DropletOrder(
            "n", *place, self._key, "", offer.hourly_usd, plan.ledger, self.team.now()
        )
        others = [one.choice for one in offer.alternatives]
        return renting.rent(self.team, replace(order, alternatives=others, job=job))

    def wait(self, seconds):
        self.api.clock_offset += seconds

    def server(self):
        return self.team.servers()[-1]

    def standing(self):
        running = [one.ledger for one in droplets.find(self.team)]
        spend = self.record.read(self.team.now(), running)
        return pytest.approx((spend.spent_usd, spend.reserved_usd), abs=0.02)

    def tried(self):
        creates = (r for r in self.api.requests if (r.method, r.path) == ("POST", "/v2/droplets"))
        return [(one.body["size"], one.body["region"]) for one in creates]

    def reap(self):
        return teardown.judge(self.server(), timeout=9, tell=lambda *_: None)


@pytest.fixture
def stack(digitalocean):
    return Stack(digitalocean)


@pytest.mark.parametrize(
    "listed", [[L40S, H100], f'["{L40S}", "{H100}"]', f"{L40S}, {H100.upper()}"]
)
def test_a_list_of_sizes_reads_as_its_first(listed):
    settings = settings_of(size=listed)
    assert (settings.size, settings.sizes, settings.regions) == (L40S, (L40S, H100), ("tor1",))
    assert settings.model_copy(deep=True).sizes == (L40S, H100)
    assert settings.model_copy(update={"size": SMALL}).sizes == (SMALL,)


@pytest.mark.parametrize("listed", [[], [L40S, ""], [[L40S]], {"a": 1}, [None], list("abcdefghi")])
def test_a_faulty_list_is_refused(listed):
    with pytest.raises(SettingsError, match="`size`"):
        settings_of(size=listed)


def test_the_models_must_fit_every_listed_size(tmp_path):
    write(tmp_path, python_model("m", X_TO_Y + "instance_group { kind: KIND_GPU gpus: 3 }"))
    eight = "gpu-h100x8-640gb"
    check_deployment(settings_of(size=[eight, "gpu-h200x8-1128gb"], modelRepository=tmp_path))
    with pytest.raises(RepositoryError, match="no GPU 3 on a machine with 1"):
        check_deployment(settings_of(size=[eight, H100, SMALL], modelRepository=tmp_path))


def test_sizes_are_tried_in_order_and_the_one_that_is_rented_sets_the_price(stack):
    stack.api.out_of_stock.add(SMALL)
    stack.api.sizes[H100]["regions"] = ["nyc2"]
    rented = stack.rent(size=[SMALL, H100], region=["tor1", "nyc2"], budgetUsd=14)
    assert stack.tried() == [(s, r) for s in (SMALL, H100) for r in ("tor1", "nyc2")]
    assert (rented.size, rented.region, rented.ledger.meter.hourly_usd) == (H100, "nyc2", 4.41)
    stack.wait(HOUR)
    assert stack.standing() == (4.41, 14 - 4.41)


def test_no_size_is_rented_above_the_highest_price_or_beyond_the_budget(stack):
    stack.api.out_of_stock.add(SMALL)
    for limits in ({"maxHourlyUsd": 2}, {"budgetUsd": 0.1}, {"monthlyBudgetUsd": 0.2}):
        with pytest.raises(NoStockError, match="not available in this region"):
            stack.rent(size=[SMALL, H100], **limits)
    assert (set(stack.tried()), stack.standing()) == ({(SMALL, "tor1")}, (0, 0))
    with pytest.raises(SettingsError, match=rf"{SMALL} costs \$0.76 an hour. Raise it"):
        stack.rent(size=[H100, SMALL], maxHourlyUsd=0.5)


def test_a_droplet_that_is_accepted_and_dropped_gives_way_to_the_next_size(stack, monkeypatch):
    monkeypatch.setattr(creating, "_VISIBLE_SECONDS", 0)

    def drop(request, reply):
        if request.body.get("size") == SMALL:
            stack.api.remove_droplet(reply.body["droplet"]["id"])

    stack.api.observer = drop
    assert stack.rent(size=[SMALL, L40S]).size == only_droplet(stack.api)["size_slug"] == L40S


def test_the_month_is_reserved_before_the_create_and_a_loop_of_rentals_is_refused(stack):
    scopes = ("droplet:create", "droplet:delete", "ssh_key:read", "tag:read", "tag:create")
    stack.team = Team(stack.api.new_token(*scopes, *WITH_DROPLETS), stack.api.url, patience=0)
    for hours in (10, 10, 6.25):
        rented = stack.rent()
        stack.wait(hours * HOUR)
        droplets.delete(stack.team, rented.id, ID)
    assert stack.standing() == (19.95, 0)
    with pytest.raises(MonthUsedError):
        stack.rent()
    posts = [r.body["name"] for r in stack.api.requests if r.method == "POST"]
    assert ":hold:" in posts[posts.index("n") - 1]


def test_a_refusal_gives_the_hold_back_and_a_create_without_a_verdict_does_not(stack):
    stack.api.gpu_limit = 0
    with pytest.raises(QuotaError):
        stack.rent()
    assert stack.standing() == (0, 0)
    stack.api.fail(503, times=None, method="POST", path="/v2/droplets")
    with pytest.raises(DeployError, match="may have been made"):
        stack.rent()
    assert stack.standing() == (0.06, 19.94)


@pytest.mark.parametrize(("gpu_limit", "second_hour"), [(2, BOTH_USD), (1, 4.41)])
def test_a_replacement_counts_both_droplets_and_only_the_last_settles(
    stack, gpu_limit, second_hour
):
    stack.api.gpu_limit = gpu_limit
    stack.rent()
    stack.wait(HOUR)
    new = stack.rent(size=H100)
    stack.wait(HOUR)
    renting.keep_only(stack.team, new.id, ID, 4.41)
    assert stack.standing() == (0.76 + second_hour, 20 - 0.76 - second_hour)
    stack.wait(HOUR)
    stack.server().delete(policy.REQUEST, 9)
    assert stack.standing() == (0.76 + second_hour + 4.41, 0)


def test_extend_reserves_more_but_never_past_the_month_and_reap_enforces_that(stack):
    rented = stack.rent(budgetUsd=5)
    stack.server().write(extended(rented.ledger, to=Limits(), by=Limits(budget_usd=90)))
    assert stack.standing() == (0.06, 19.94)
    stack.wait(26 * HOUR)
    assert stack.reap().state == teardown.WITHIN_LIMITS
    stack.wait(0.3 * HOUR)
    assert (stack.reap().cause, stack.standing()) == (policy.MONTH, (19.99, 0))


def test_the_setting_can_be_added_to_a_running_droplet_and_removed(stack):
    without = {"monthlyBudgetUsd": None, "budgetUsd": 14}
    stack.rent(**without)
    for values, standing in [({}, (0.76, 19.24)), (without, (1.52, 0)), ({}, (2.28, 17.72))]:
        stack.wait(HOUR)
        month.write_limits(stack.team, stack.plan(**values)[1].ledger)
        assert stack.standing() == standing
    assert stack.plan()[1].ledger == ledger_of(only_droplet(stack.api))


def test_a_droplet_that_was_deleted_by_hand_counts_until_the_next_up_or_destroy(stack):
    stack.api.remove_droplet(stack.rent().id)
    stack.wait(2 * HOUR)
    assert stack.standing() == (1.52, 18.48)
    stack.api.remove_droplet(stack.rent().id)
    stack.wait(HOUR)
    month.settle_deployment(stack.team, ID)
    droplets.sweep(stack.team, ID)
    assert stack.standing() == (2.28, 0)


def test_the_guards_token_must_be_able_to_leave_its_report(stack):
    scopes = stack.api._scopes[stack.api.guard_token] - {"tag:create"}
    mute = Team(stack.api.new_token(*scopes), stack.api.url)
    droplets.check_guard_token(mute)
    with pytest.raises(GuardError, match="lacks the scope tag:create"):
        droplets.check_guard_token(mute, monthly=True)
    droplets.check_guard_token(Team(stack.api.guard_token, stack.api.url), monthly=True)
    assert not stack.api.tags


def test_a_jobs_droplet_goes_once_no_lease_is_live(stack):
    rented = stack.rent(job=JOB)
    assert (rented.ledger.leased, list(rented.leases)) == (True, [JOB])
    for job in (OTHER_JOB, JOB, OTHER_JOB, OTHER_JOB):
        stack.wait(leases.SECONDS - 60)
        assert stack.reap().state == teardown.WITHIN_LIMITS
        assert stack.server().renew_lease(job)
    assert [tag.split(":")[3] for tag in stack.api.tags if ":lease:" in tag] == [OTHER_JOB]
    server = stack.server()
    stack.wait(leases.SECONDS + 1)
    assert (stack.reap().cause, stack.api.droplets) == (policy.LEASE, {})
    assert not server.renew_lease(JOB)
    stack.rent(job=JOB)
    assert [tag.split(":")[3] for tag in stack.api.tags if ":lease:" in tag] == [JOB]


def test_leases_outlast_new_limits_and_a_replacement_and_each_job_drops_its_own(stack):
    rented = stack.rent(job=JOB, budgetUsd=5)
    stack.server().write(extended(rented.ledger, to=Limits(), by=Limits(budget_usd=1)))
    new = stack.rent(job=OTHER_JOB, size=H100, budgetUsd=5)
    assert (new.ledger.leased, set(new.leases)) == (True, {JOB, OTHER_JOB})
    stack.server().drop_lease(JOB)
    assert list(stack.server().leases()) == [OTHER_JOB]


def test_a_plain_up_keeps_a_jobs_droplet_and_no_job_takes_one_that_serves(stack):
    stack.rent(job=JOB)
    assert stack.plan(job=OTHER_JOB)[1].ledger.leased
    plain = stack.plan()[1]
    assert "goes on serving and billing when its jobs end" in "".join(plain.lines)
    month.write_limits(stack.team, plain.ledger)
    assert not stack.plan(job=JOB)[1].ledger.leased
    stack.wait(HOUR)
    assert stack.reap().state == teardown.WITHIN_LIMITS
