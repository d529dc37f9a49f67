from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tritonup.guard.support import HOUR, T0, dollars, ledger, ledgers
from tritonup.guard import notify
from tritonup.guard.policy import decide, worst_case_usd
from tritonup.targets.sagemaker.guard import endpoint_tags
from tritonup.targets.sagemaker.guard.endpoints import Endpoint


def test_the_budget_ends_a_deployment_one_margin_before_it_is_spent():
    made = ledger(hourly=2, budget_usd=14)
    assert not decide(made, T0 + 7 * HOUR - 121).due
    verdict = decide(made, T0 + 7 * HOUR - 120)
    assert (verdict.due, verdict.cause) == (True, "budget")
    assert verdict.spent_usd == pytest.approx(14 - 2 * 120 / HOUR)


def test_the_first_limit_to_be_reached_is_the_cause():
    made = ledger(hourly=1, budget_usd=14, ttl=8 * HOUR, idle_timeout=HOUR)
    assert decide(made, T0).cause == "ttl"
    assert decide(made, T0, last_used=T0).cause == "idle"
    assert not decide(made, T0 + 8 * HOUR - 1, last_used=T0 + 7.5 * HOUR).due
    assert decide(made, T0 + 8 * HOUR, last_used=T0 + 8 * HOUR).due


def test_what_was_not_observed_ends_nothing():
    made = ledger(idle_timeout=60, monthly_limit_usd=100)
    late = T0 + 1000 * HOUR
    assert not decide(made, late).due
    assert not decide(made, late, month_usd=99.99).due
    assert decide(made, late, month_usd=100).cause == "monthly"
    assert decide(made, late, last_used=late - 60).due


def test_the_accounts_bill_counts_only_where_a_monthly_limit_is_set():
    assert not decide(ledger(budget_usd=14), T0, month_usd=1e6).due


def test_each_rate_is_metered_for_its_own_time():
    meter = ledger(hourly=0.76).meter.at_rate(4.41, T0 + 2 * HOUR).at_rate(0, T0 + 3 * HOUR)
    assert meter.spent(T0 + 99 * HOUR) == pytest.approx(2 * 0.76 + 4.41)


@given(
    budget=st.floats(0, 60),
    price=st.integers(700, 8000).map(lambda thousandths: thousandths / 1000),
    scalings=st.lists(st.tuples(st.integers(1, HOUR), st.integers(1, 4)), max_size=6),
    refusal=st.integers(0, 840),
)
def test_the_true_bill_never_passes_the_budget(budget, price, scalings, refusal):
    """An endpoint scales at any second. The guard looks each minute, and remembers only by tags."""
    budget += 4 * price  # What `up` demands.
    made = ledger(hourly=price, peak=4 * price, margin=900, budget_usd=budget)
    tags = endpoint_tags.encode(made) | endpoint_tags.encode_price("gpu", price)
    history = [(T0, 1)]
    for after, count in scalings:
        # SageMaker holds a count for minutes at the least.
        history.append((history[-1][0] + 60 + after, count))

    def bill(end):
        spans = zip(history, [when for when, _ in history[1:]] + [end], strict=True)
        return sum(n * price * max(0, min(stop, end) - at) / HOUR for (at, n), stop in spans)

    now = T0
    while True:
        modified, count = [change for change in history if change[0] <= now][-1]
        endpoint = Endpoint("e", "arn", "InService", tags, modified, "c", ("v",), {"gpu": count})
        metered = endpoint.metered(endpoint.ledger, now)
        verdict = decide(metered, now)
        assert verdict.spent_usd >= bill(now) - 1e-4
        if verdict.due:
            break
        tags |= endpoint_tags.encode_meter(metered.meter)
        # Skip the minutes in which nothing can happen.
        wake = min([verdict.ends, *(when for when, _ in history if when > now)])
        now += 60 * max(1, (wake - now) // 60)
    assert bill(now + refusal) <= budget + 1e-4
    assert bill(now) >= budget - 4 * price * (900 + 120 * len(history)) / HOUR


@given(ledgers, st.integers(0, 2**34), st.integers(0, 2**30))
def test_time_never_lowers_the_spend_or_lifts_a_verdict(made, now, later):
    before, after = decide(made, now), decide(made, now + later)
    assert after.spent_usd >= before.spent_usd
    assert after.due or not before.due


@given(ledgers, dollars(1e4), st.floats(0, 2**33))
def test_a_change_of_rate_never_lowers_what_was_spent(made, rate, when):
    assert made.meter.at_rate(rate, when).spent(when) >= made.meter.spent(when) * (1 - 1e-12)


@pytest.mark.parametrize(
    ("limits", "worst"),
    [
        ({"budget_usd": 14}, 14),
        ({"ttl": 2 * HOUR}, 6.1),
        ({"budget_usd": 5, "ttl": 2 * HOUR}, 5),
        ({"idle_timeout": 60}, None),
    ],
)
def test_the_worst_case_counts_the_most_replicas(limits, worst):
    assert worst_case_usd(ledger(hourly=1, peak=3, **limits), T0) == pytest.approx(worst)


def told_over_time(webhook, made, minutes, told=(), **observed):
    for now in (T0 + 60 * minute for minute in minutes):
        told = notify.warn(webhook.url, made, decide(made, now, **observed), now, told)
    return told


def test_each_warning_comes_once_and_again_after_an_extension(webhook):
    made = ledger(hourly=1, budget_usd=10)
    told = told_over_time(webhook, made, range(598))
    assert [text.split(". ")[0] for text in webhook.texts] == [
        "tritonup: shop/do-gpu has used 50% of its budget of $10.00",
        "tritonup: shop/do-gpu has used 80% of its budget of $10.00",
        "tritonup: shop/do-gpu is about to be deleted",
    ]
    assert "has cost $9.80, and will be torn down in 10m" in webhook.texts[2]
    raised = replace(made, limits=replace(made.limits, budget_usd=30))
    told_over_time(webhook, raised, range(598, 901), told)
    assert len(webhook.texts) == 4
    assert "50% of its budget of $30.00" in webhook.texts[3]


def test_without_a_budget_the_warnings_follow_the_ttl(webhook):
    told_over_time(webhook, ledger(ttl=10 * HOUR), [299, 300])
    assert len(webhook.texts) == 1
    assert "50% of its ttl of 10h" in webhook.texts[0]


def test_a_short_idle_timeout_warns_only_near_its_end(webhook):
    made = ledger(idle_timeout=8 * 60)
    assert told_over_time(webhook, made, range(6), last_used=T0) == []
    assert told_over_time(webhook, made, [6], last_used=T0) == ["soon-idle"]


def test_a_warning_that_was_refused_comes_later_and_the_log_hides_the_url(webhook, capsys):
    made = ledger(hourly=1, budget_usd=10)
    webhook.status = 500
    told = told_over_time(webhook, made, [300])
    webhook.status = 200
    assert told_over_time(webhook, made, [301, 302], told) == ["50"]
    assert len(webhook.texts) == 1
    logged = capsys.readouterr().err
    assert "500" in logged
    assert "hook-secret" not in logged


def test_text_is_not_read_as_slacks_markup(webhook):
    assert notify.send(webhook.url, "<!channel> a & b")
    assert webhook.texts == ["tritonup: &lt;!channel&gt; a &amp; b"]
