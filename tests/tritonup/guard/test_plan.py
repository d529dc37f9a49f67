from dataclasses import replace

import pytest

from tests.tritonup.guard.support import HOUR, IDENTITY, T0
from tritonup.errors import SettingsError
from tritonup.guard.errors import GuardError
from tritonup.guard.extension import extended
from tritonup.guard.ledger import Limits
from tritonup.settings import parse_settings
from tritonup.settings.guard import GuardSettings
from tritonup.targets.digitalocean import droplet_tags
from tritonup.targets.digitalocean.droplet_tags import Ending
from tritonup.targets.digitalocean.droplets import Droplet
from tritonup.targets.digitalocean.plan import plan_droplet
from tritonup.targets.digitalocean.settings import DropletGuardSettings
from tritonup.targets.sagemaker.guard import endpoint_tags
from tritonup.targets.sagemaker.guard.endpoints import Endpoint
from tritonup.targets.sagemaker.plan import plan_endpoint


def up(
    tags=None, *, hours=0, hourly=0.76, billed=0.76, ended=None, month=None, replacing=False, **keys
):
    settings = DropletGuardSettings(target="digitalocean", **{"guardToken": "t"} | keys)
    live = Droplet(1, "d", "active", tuple(tags), T0, billed, (), IDENTITY) if tags else None
    now = T0 + hours * HOUR
    facts = {"ended": ended, "month_usd": month, "replacing": replacing}
    return plan_droplet(settings, live, identity=IDENTITY, hourly_usd=hourly, now=now, **facts)


def up_endpoint(tags=None, *, hours=0, running=1, most=1, changing=True, month=None, **keys):
    live = None
    if tags:
        live = Endpoint("e", "arn", "InService", tags, T0, "c", ("v",), {"ml.small": running})
    return plan_endpoint(
        GuardSettings(target="sagemaker", **keys),
        live,
        identity=IDENTITY,
        instance_type="ml.small",
        instance_usd=2,
        replicas=1,
        most_replicas=most,
        now=T0 + hours * HOUR,
        changing=changing,
        month_usd=month,
    )


def test_the_preview_gives_the_rate_the_worst_case_and_the_time_of_teardown():
    plan = up(budgetUsd=14, idleTimeout="1h")
    assert plan.lines[:4] == [
        "Rate: $0.76 an hour. No server is running, so this starts a new budget.",
        "Worst case: $14.00 in all, before storage, traffic and tax.",
        "Teardown: about 2027-01-16 02:23 UTC, in 18h 23m, because of its budget of $14.00.",
        "The cost guard deletes the droplet after 1h without an inference request.",
    ]
    assert plan.expires_at == "2027-01-16T02:23:15Z"


def test_only_an_up_that_rents_a_droplet_says_when_it_cannot_delete_itself():
    first, caveat = up(budgetUsd=14), "cannot delete itself if you power it off, or if `up` stops"
    assert caveat in first.lines[-1]
    assert caveat in up(first.tags, replacing=True, budgetUsd=14).lines[-1]
    assert "cannot delete" not in " ".join(up(first.tags, budgetUsd=14).lines)


def test_the_line_of_the_monthly_limit_names_what_enforces_it():
    [droplet], [endpoint] = (
        [line for line in plan(budgetUsd=14, monthlyLimitUsd=300).lines if "$300.00" in line]
        for plan in (up, up_endpoint)
    )
    assert droplet.startswith("Only `tritonup reap` enforces the monthly limit")
    assert endpoint.startswith("The cost guard deletes the endpoint once the account's bill")


def test_an_up_that_changes_nothing_leaves_every_tag_and_the_expiry():
    first = up(budgetUsd="14.1234567", ttl="8h")
    live = ["team:ml", *reversed(first.tags)]
    second = up(live, hours=3, budgetUsd="14.1234567", ttl="8h")
    assert (second.tags, second.expires_at) == (live, first.expires_at)
    assert "Spent since 2027-01-15 08:00 UTC: $2.28." in second.lines[0]


def test_a_dearer_replacement_carries_the_spend_and_the_deadline():
    plan = up(up(budgetUsd=14, ttl="8h").tags, hours=2, hourly=4.41, budgetUsd=14, ttl="8h")
    after = droplet_tags.decode(IDENTITY, plan.tags)
    assert after.meter.spent(T0 + 3 * HOUR) == pytest.approx(2 * 0.76 + 4.41)
    assert after.deadline == T0 + 8 * HOUR


def test_up_keeps_what_a_droplet_cost_after_a_resize_in_the_console():
    plan = up(up(budgetUsd=14).tags, hours=2, billed=4.41, budgetUsd=14)
    assert plan.ledger.meter.spent(T0 + 3 * HOUR) == pytest.approx(2 * 4.41 + 0.76)


def test_a_droplet_that_lost_its_record_gets_no_new_budget():
    plan = up(up(budgetUsd=14).tags[:-1], hours=2, budgetUsd=14)
    assert plan.running
    assert "Spent since 2027-01-15 08:00 UTC: $1.52." in plan.lines[0]


def test_an_extension_lasts_until_its_own_setting_changes():
    first = up(budgetUsd=14, ttl="8h")
    moved = extended(first.ledger, to=Limits(budget_usd=30), by=Limits(ttl=2 * HOUR))
    tags = droplet_tags.encode(moved, first.tags)
    assert up(tags, hours=9, budgetUsd=14, ttl="8h").tags == tags
    assert up(tags, hours=1, budgetUsd=16, ttl="8h").ledger.limits == Limits(16, 10 * HOUR)
    assert up(tags, hours=1, budgetUsd=14).ledger.limits == Limits(30)


def test_extend_neither_lowers_a_limit_nor_adds_one():
    made = up(ttl="8h").ledger
    with pytest.raises(GuardError, match=r"lower `ttl`, which is 8h.*use --by"):
        extended(made, to=Limits(ttl=2 * HOUR), by=Limits())
    with pytest.raises(GuardError, match="no `budgetUsd` to extend"):
        extended(made, to=Limits(), by=Limits(budget_usd=5))


def test_an_up_after_a_teardown_says_why_the_last_server_went():
    lines = up(hours=5, budgetUsd=14, ended=Ending("idle", T0, 1.5, 1, 1)).lines
    assert "08:00 UTC because of its idle timeout, having cost $1.50" in lines[0]
    assert "starts a new budget" in lines[1]


def test_renting_without_a_budget_or_a_ttl_takes_the_opt_out():
    for plan in (up, up_endpoint):
        with pytest.raises(SettingsError, match="allowUnlimitedSpend"):
            plan(idleTimeout="1h", monthlyLimitUsd=100)
    plan = up(allowUnlimitedSpend="true")
    assert plan.expires_at is None
    assert "Worst case: no limit" in plan.lines[1]


def test_a_droplet_without_a_guard_token_takes_the_opt_out():
    with pytest.raises(SettingsError, match="allowUnguardedDroplet"):
        up(ttl="1h", guardToken=None)
    lines = up(ttl="1h", idleTimeout="1h", guardToken=None, allowUnguardedDroplet=1).lines
    assert "nothing enforces `idleTimeout`" in lines[-1]
    assert "The cost guard deletes" not in " ".join(lines)


def test_limits_that_are_used_up_already_are_refused():
    tags = up(budgetUsd=14).tags
    with pytest.raises(GuardError, match=r"used up its budget of \$2.00.*cost \$3.80"):
        up(tags, hours=5, budgetUsd=2)
    with pytest.raises(GuardError, match="used up its ttl of 4h"):
        up(tags, hours=5, budgetUsd=14, ttl="4h")
    with pytest.raises(GuardError, match="torn down at once"):
        up(hourly=35.28, budgetUsd=1)
    assert up(tags, hours=20, budgetUsd=20).ledger.limits.budget_usd == 20


@pytest.mark.parametrize("plan", [up, up_endpoint])
def test_a_refused_lower_limit_says_which_limits_are_still_in_force(plan):
    tags = plan(budgetUsd=14, ttl="8h").tags
    for lower in ({"budgetUsd": 0.03, "ttl": "8h"}, {"budgetUsd": 14, "ttl": "1h"}):
        with pytest.raises(GuardError, match=r"in force: its budget of \$14.00 and its ttl of 8h"):
            plan(tags, hours=2, **lower)


@pytest.mark.parametrize("plan", [up, up_endpoint])
def test_a_month_that_is_over_its_limit_is_refused(plan):
    limits = {"budgetUsd": 14, "monthlyLimitUsd": 100}
    tags = plan(month=99.99, **limits).tags
    for running in (None, tags):
        with pytest.raises(GuardError, match=r"is \$100.00, and `monthlyLimitUsd` is \$100.00"):
            plan(running, month=100, **limits)
    assert plan(tags, month=900, budgetUsd=14).ledger.limits == Limits(14)


def test_sagemaker_starts_a_change_only_if_an_hour_at_the_most_replicas_fits():
    with pytest.raises(GuardError, match=r"costs \$8.00, and \$7.99 of the budget is left"):
        up_endpoint(most=4, budgetUsd=7.99)
    tags = up_endpoint(most=4, budgetUsd=8).tags
    with pytest.raises(GuardError, match=r"\$6.00 of the budget is left.*budgetUsd 11"):
        up_endpoint(tags, hours=1, most=4, budgetUsd=8)
    assert up_endpoint(tags, hours=1, most=4, budgetUsd=8, changing=False).tags == tags


def test_up_leaves_what_the_lambda_wrote_and_shows_the_instances_that_run():
    first = up_endpoint(most=3, budgetUsd=50)
    assert "up to $6.00 an hour when scaled out" in first.lines[0]
    scaled = endpoint_tags.encode_meter(first.ledger.meter.at_rate(6, T0 + HOUR))
    tags = first.tags | scaled | {endpoint_tags.TOLD: "50"}
    plan = up_endpoint(tags, hours=2, running=3, most=3, budgetUsd=50, changing=False)
    assert plan.tags == tags
    assert plan.lines[0].startswith("Rate: $6.00 an hour. Spent since 2027-01-15 08:00 UTC: $8.00")


def test_an_endpoint_that_is_being_torn_down_is_not_updated():
    tags = up_endpoint(budgetUsd=50).tags | {endpoint_tags.TEARDOWN: "monthly"}
    with pytest.raises(GuardError, match="being torn down"):
        up_endpoint(tags, budgetUsd=50)


@pytest.mark.parametrize("url", ["hooks.example/s3cret", "file:///s3cret", "https://h:s3cret/"])
def test_a_notify_url_that_cannot_work_is_refused_without_being_shown(url):
    with pytest.raises(SettingsError, match="`notifyUrl`: must be a URL") as refusal:
        parse_settings({"target": "sagemaker", "notifyUrl": url})
    assert "s3cret" not in str(refusal.value)


def test_a_job_does_not_inherit_the_limits_that_an_earlier_job_left_paused():
    settings = DropletGuardSettings(target="digitalocean", guardToken="t", ttl="8h")
    served = up(ttl="8h").ledger
    served = replace(served, meter=served.meter.at_rate(0, T0 + HOUR))
    later = {"identity": IDENTITY, "hourly_usd": 0.76, "now": T0 + 99 * HOUR, "job": "a" * 16}
    fresh = plan_droplet(settings, None, paused=replace(served, leased=True), **later).ledger
    assert (fresh.started, fresh.meter.accrued_usd, fresh.leased) == (later["now"], 0, True)
    with pytest.raises(GuardError, match="used up its ttl"):
        plan_droplet(settings, None, paused=served, **later)
