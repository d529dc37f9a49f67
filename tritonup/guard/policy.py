"""When a deployment must go. Pure, and the same for every enforcer."""

import math
from dataclasses import dataclass

from tritonup.guard import months
from tritonup.guard.leases import Leases, live
from tritonup.guard.ledger import HOUR, Ledger

# Causes of a teardown. They are stored in tags, so they never change.
BUDGET = "budget"
TTL = "ttl"
IDLE = "idle"
MONTHLY = "monthly"
ALERT = "alert"
REQUEST = "request"
MONTH = "month"  # The stack's `monthlyBudgetUsd`, whereas `MONTHLY` is the whole account's bill.
LEASE = "lease"
JOB = "job"


@dataclass(frozen=True)
class Verdict:
    """`ends` is when the first limit, `cause`, is reached if the rate and the idleness last."""

    due: bool
    cause: str | None
    ends: int | None
    spent_usd: float


def decide(
    ledger: Ledger,
    now: float,
    *,
    last_used: float | None = None,
    month_usd: float | None = None,
    leases: Leases | None = None,
) -> Verdict:
    """Judge a deployment. What could not be observed is `None`, which never causes a teardown.

    `last_used` is the time of the last inference or deployment step, and `month_usd` is the
    account's bill for the month so far. Live `leases` foretell no end, since jobs renew them.
    """
    limits = ledger.limits
    ends = {BUDGET: _budget_ends(ledger), TTL: ledger.deadline, MONTH: month_ends(ledger, now)}
    if limits.idle_timeout is not None and last_used is not None:
        ends[IDLE] = math.ceil(max(last_used, ledger.started)) + limits.idle_timeout
    monthly = limits.monthly_limit_usd
    if monthly is not None and month_usd is not None and month_usd >= monthly:
        ends[MONTHLY] = math.floor(now)
    if ledger.leased and leases is not None and not live(leases, now):
        ends[LEASE] = max(leases.values(), default=math.floor(now))
    known = [(when, cause) for cause, when in ends.items() if when is not None]
    spent = ledger.meter.spent(now)
    if not known:
        return Verdict(False, None, None, spent)
    when, cause = min(known)
    return Verdict(now >= when, cause, when, spent)


def worst_case_usd(ledger: Ledger, now: float) -> float | None:
    """The most that the deployment can cost in all while the guard works, if anything bounds it."""
    bounds = [] if ledger.limits.budget_usd is None else [ledger.limits.budget_usd]
    if ledger.deadline is not None:
        to_come = ledger.most_hourly_usd * max(0, ledger.deadline - now) / HOUR
        bounds.append(ledger.meter.spent(now) + to_come + ledger.reserve_usd)
    return min(bounds, default=None)


def month_ends(ledger: Ledger, now: float) -> int | None:
    """When the allowance of this month, or of a later one, is used up at the present rate."""
    allowance, meter = ledger.allowance, ledger.meter
    if allowance is None or meter.hourly_usd == 0:
        return None
    first = max(allowance.month, months.of(max(now, meter.since)))
    for month in range(first, first + 3):  # One of the later two has 31 days.
        most = meter.spent_before(month) + allowance.usd_in(month) - ledger.reserve_usd
        ends = meter.since + math.floor((most - meter.accrued_usd) / meter.hourly_usd * HOUR)
        if ends < months.start(month + 1):
            return ends
    return None


def _budget_ends(ledger: Ledger) -> int | None:
    if ledger.limits.budget_usd is None:
        return None
    meter = ledger.meter
    left = ledger.limits.budget_usd - ledger.reserve_usd - meter.accrued_usd
    if meter.hourly_usd == 0:
        return None if left > 0 else meter.since
    return meter.since + math.floor(left / meter.hourly_usd * HOUR)
