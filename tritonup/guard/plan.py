"""What `pulumi up` writes into the tags and says in the preview, and what it refuses. Pure."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Generic, TypeVar

from tritonup.errors import SettingsError
from tritonup.guard import month_record, months, policy, words
from tritonup.guard.errors import GuardError
from tritonup.guard.ledger import Identity, Ledger, Limits, Meter, stored_usd
from tritonup.targets import Cloud

if TYPE_CHECKING:
    from tritonup.settings.guard import GuardSettings

_Tags = TypeVar("_Tags")


@dataclass(frozen=True)
class Plan(Generic[_Tags]):
    ledger: Ledger
    tags: _Tags
    lines: list[str]
    expires_at: str | None
    running: bool
    """Whether the deployment has a server already."""


def expires_at(ledger: Ledger) -> str | None:
    """When the budget or the ttl ends the deployment. It stays the same while the ledger does."""
    return words.iso(policy.decide(ledger, ledger.started).ends)


def limits_in(settings: GuardSettings) -> Limits:
    bounds = (settings.budget_usd, settings.ttl, settings.monthly_budget_usd)
    if all(one is None for one in bounds) and not settings.allow_unlimited_spend:
        raise SettingsError(
            "This stack rents a GPU, and nothing limits what that may cost. Run "
            "`pulumi config set budgetUsd 14`, `pulumi config set ttl 8h` or "
            "`pulumi config set monthlyBudgetUsd 100`. "
            "To run without a limit, run `pulumi config set allowUnlimitedSpend true`."
        )
    budget, monthly = settings.budget_usd, settings.monthly_limit_usd
    ttl, idle = settings.ttl, settings.idle_timeout
    return Limits(
        budget_usd=None if budget is None else stored_usd(budget),
        ttl=None if ttl is None else int(ttl.total_seconds()),
        idle_timeout=None if idle is None else int(idle.total_seconds()),
        monthly_limit_usd=None if monthly is None else stored_usd(monthly),
    )


def new_ledger(
    identity: Identity, limits: Limits, hourly_usd: float, peak_usd: float, margin: int, now: float
) -> Ledger:
    meter = Meter(0.0, stored_usd(hourly_usd), int(now))
    return Ledger(identity, int(now), meter, limits, limits, stored_usd(peak_usd), margin)


def continued(before: Ledger, fresh: Ledger, meter: Meter) -> Ledger:
    """`fresh` with the past of `before`. A limit that `extend` moved yields to a new setting."""
    old = asdict(before.configured)
    edited = {key: value for key, value in asdict(fresh.configured).items() if value != old[key]}
    limits = replace(before.limits, **edited)
    return replace(
        fresh, started=before.started, meter=meter, limits=limits, revision=before.revision
    )


@contextmanager
def leaving_in_force(before: Ledger | None) -> Iterator[None]:
    """Add to a refusal that the running server keeps the limits that it has."""
    try:
        yield
    except GuardError as refusal:
        if before is None:
            raise
        kept = " and ".join(words.cause(cause, before) for cause in words.limits(before))
        raise GuardError(
            f"{refusal}\nThe server goes on running and billing. Still in force: "
            f"{kept or 'no limit at all'}. To stop paying now, run `pulumi destroy`."
        ) from None


def require_room(ledger: Ledger, now: float, month_usd: float | None, *, new: bool) -> None:
    monthly = ledger.limits.monthly_limit_usd
    if monthly is not None and month_usd is not None and month_usd >= monthly:
        raise GuardError(
            f"The account's bill for this month is {words.usd(month_usd)}, and `monthlyLimitUsd` "
            f"is {words.usd(monthly)}. Raise `monthlyLimitUsd`, or wait for the next month."
        )
    month_record.require_room(ledger, now)
    verdict = policy.decide(ledger, now)
    if not verdict.due:
        return
    limit = words.cause(verdict.cause, ledger)
    if new:
        raise GuardError(
            f"The deployment would be torn down at once because of {limit}: at "
            f"{words.rate(ledger.most_hourly_usd)}, {words.usd(ledger.reserve_usd)} is kept in "
            "reserve for the teardown itself. Raise `budgetUsd`."
        )
    key = "budgetUsd" if verdict.cause == policy.BUDGET else "ttl"
    raise GuardError(
        f"The deployment has used up {limit}: it has run for {words.span(now - ledger.started)} "
        f"and cost {words.usd(verdict.spent_usd)}. Raise `{key}`, which counts from the "
        "deployment's start, or run `pulumi destroy` and deploy afresh."
    )


def is_leased(before: Ledger | None, job: str | None) -> bool:
    """Whether the server belongs to jobs after an `up`. `before` is of a server that stays."""
    return job is not None and (before is None or before.leased)


def lease_lines(before: Ledger | None, ledger: Ledger, cloud: Cloud) -> list[str]:
    if ledger.leased:
        return [f"A job rents this {cloud.noun}, so it is deleted when its last job ends."]
    if before and before.leased:
        return [
            f"`tritonup run` rented this {cloud.noun}. After this `up` it goes on serving and "
            "billing when its jobs end, until a limit or `pulumi destroy` deletes it."
        ]
    return []


def preview_lines(
    ledger: Ledger, now: float, cloud: Cloud, *, new: bool, guarded: bool = True
) -> list[str]:
    verdict = policy.decide(ledger, now)
    scales = ledger.peak_hourly_usd > ledger.meter.hourly_usd
    peak = f", and up to {words.rate(ledger.peak_hourly_usd)} when scaled out" if scales else ""
    past = (
        "No server is running, so this starts a new budget."
        if new
        else f"Spent since {words.moment(ledger.started)}: {words.usd(verdict.spent_usd)}."
    )
    lines = [f"Rate: {words.rate(ledger.meter.hourly_usd)}{peak}. {past}"]
    worst = policy.worst_case_usd(ledger, now)
    if worst is None and ledger.allowance:
        budget = words.usd(ledger.allowance.budget_usd)
        lines.append(f"Worst case: {budget} a month, before storage, traffic and tax.")
    elif worst is None:
        month = words.usd(ledger.most_hourly_usd * cloud.hours_a_month)
        lines.append(f"Worst case: no limit (`allowUnlimitedSpend`), at about {month} a month.")
    else:
        lines.append(f"Worst case: {words.usd(worst)} in all, before storage, traffic and tax.")
    if allowance := ledger.allowance:
        own = verdict.spent_usd - ledger.meter.spent_before(allowance.month)
        lines.append(
            f"Month: {words.usd(allowance.usd - own)} of the {words.usd(allowance.budget_usd)} "
            f"for {months.name(allowance.month)} is left."
        )
    if verdict.ends is not None:
        lines.append(words.teardown(ledger, verdict, now))
    idle, monthly = map(words.limits(ledger).get, (policy.IDLE, policy.MONTHLY))
    deletes = f"The cost guard deletes the {cloud.noun}"
    if idle and guarded:
        lines.append(f"{deletes} after {idle} without an inference request.")
    if monthly and cloud.watchdog:
        lines.append(
            f"Only `tritonup reap` enforces the monthly limit of {monthly}, because the "
            f"{cloud.noun} cannot see the account's bill. Run it on a schedule."
        )
    elif monthly:
        lines.append(f"{deletes} once the account's bill for the month reaches {monthly}.")
    if ledger.limits != ledger.configured:
        lines.append("Limits that `tritonup extend` raised apply until you change their settings.")
    return lines
