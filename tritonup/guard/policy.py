"""When a deployment must go. Pure, and the same for every enforcer."""

import math
from dataclasses import dataclass

from tritonup.guard.ledger import HOUR, Ledger

# Causes of a teardown. They are stored in tags, so they never change.
BUDGET = "budget"
TTL = "ttl"
IDLE = "idle"
MONTHLY = "monthly"
ALERT = "alert"
REQUEST = "request"


@dataclass(frozen=True)
class Verdict:
    """`ends` is when the first limit, `cause`, is reached if the rate and the idleness last."""

    due: bool
    cause: str | None
    ends: int | None
    spent_usd: float


def decide(
    ledger: Ledger, now: float, *, last_used: float | None = None, month_usd: float | None = None
) -> Verdict:
    """Judge a deployment. What could not be observed is `None`, which never causes a teardown.

    `last_used` is the time of the last inference or deployment step, and `month_usd` is the
    account's bill for the month so far.
    """
    limits = ledger.limits
    ends = {BUDGET: _budget_ends(ledger), TTL: ledger.deadline}
    if limits.idle_timeout is not None and last_used is not None:
        ends[IDLE] = math.ceil(max(last_used, ledger.started)) + limits.idle_timeout
    monthly = limits.monthly_limit_usd
    if monthly is not None and month_usd is not None and month_usd >= monthly:
        ends[MONTHLY] = math.floor(now)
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


def _budget_ends(ledger: Ledger) -> int | None:
    if ledger.limits.budget_usd is None:
        return None
    meter = ledger.meter
    left = ledger.limits.budget_usd - ledger.reserve_usd - meter.accrued_usd
    if meter.hourly_usd == 0:
        return None if left > 0 else meter.since
    return meter.since + math.floor(left / meter.hourly_usd * HOUR)
