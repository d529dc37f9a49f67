"""What `pulumi up` writes into the tags and says in the preview, and what it refuses. Pure."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Generic, TypeVar

from tritonup.errors import SettingsError
from tritonup.guard import droplet_tags, endpoint_tags, policy, words
from tritonup.guard.droplet_tags import Ending
from tritonup.guard.droplets import Droplet
from tritonup.guard.errors import GuardError
from tritonup.guard.ledger import Identity, Ledger, Limits, Meter, stored_usd
from tritonup.settings.guard import DropletGuardSettings, GuardSettings

if TYPE_CHECKING:  # It imports botocore, which is slow to load.
    from tritonup.guard.endpoints import Endpoint

# Several runs of the droplet's timer, each with its retries.
DROPLET_MARGIN_SECONDS = 120
# Autoscaling takes some minutes, in which SageMaker refuses a deletion.
ENDPOINT_MARGIN_SECONDS = 900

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


def plan_droplet(
    settings: DropletGuardSettings,
    live: Droplet | None,
    *,
    identity: Identity,
    hourly_usd: float,
    now: float,
    ended: Ending | None = None,
    month_usd: float | None = None,
    beside_usd: float = 0,
    paused: Ledger | None = None,
) -> Plan[list[str]]:
    """Plan for a droplet at `hourly_usd`.

    `ended` is the report of the last one if it is gone, and `paused` its ledger if `up` deleted it.
    `beside_usd` is the rate of those that run until this one replaces them, and `month_usd` is
    the account's bill.
    """
    limits = _limits(settings)
    if settings.guard_token is None and not settings.allow_unguarded_droplet:
        raise SettingsError(
            "`guardToken` is not set, so the droplet could not delete itself. Make a DigitalOcean "
            "token with the scopes droplet:read, droplet:delete, tag:read and tag:create, and run "
            "`pulumi config set --secret guardToken`. To rely on a scheduled `tritonup reap` "
            "instead, run `pulumi config set allowUnguardedDroplet true`."
        )
    before = live.ledger if live else None
    # A droplet whose record was taken off it has still been billing since it was made.
    start = min(now, live.created) if live else now
    ledger = _opened(identity, limits, hourly_usd, hourly_usd, DROPLET_MARGIN_SECONDS, start)
    if live and before:
        meter = live.at_own_price(before.meter).at_rate(hourly_usd + beside_usd, now)
        ledger = before.succeeded_by(_continued(before, ledger, meter))
    elif live:
        meter = Meter(0.0, stored_usd(live.hourly_usd or hourly_usd), ledger.started)
        ledger = replace(ledger, meter=meter.at_rate(hourly_usd + beside_usd, now))
    elif paused:
        meter = paused.meter.at_rate(hourly_usd, now)
        ledger = paused.succeeded_by(_continued(paused, ledger, meter))
    new = live is None and paused is None
    with _leaving_in_force(before):
        _require_room(ledger, now, month_usd, new=new)
    alone = replace(ledger, meter=ledger.meter.at_rate(hourly_usd, now))
    lines = _lines(alone, now, new=new)
    if beside_usd:
        both = words.rate(ledger.meter.hourly_usd)
        lines.insert(1, f"Until the old droplet is deleted, the budget is charged {both}.")
    if ended and new:
        lines.insert(
            0,
            f"The last server is gone: it deleted itself at {words.moment(ended.when)} because of "
            f"{words.cause(ended.cause)}, having cost {words.usd(ended.spent_usd)}.",
        )
    if settings.guard_token is None:
        lines.append(
            "Without `guardToken` the droplet cannot delete itself: only a scheduled "
            "`tritonup reap` enforces these limits, and nothing enforces `idleTimeout`."
        )
    else:
        lines.append(
            "A droplet that is powered off, or whose `up` was killed before its guard was armed "
            "or failed while creating it, still bills and is caught only by a scheduled "
            "`tritonup reap`."
        )
    if ledger.limits.monthly_limit_usd is not None:
        lines.append("A droplet cannot see that bill, so schedule `tritonup reap` to enforce it.")
    tags = droplet_tags.encode(ledger, live.tags if live else ())
    return Plan(ledger, tags, lines, expires_at(alone), running=live is not None)


def plan_endpoint(
    settings: GuardSettings,
    live: "Endpoint | None",
    *,
    identity: Identity,
    instance_type: str,
    instance_usd: float,
    replicas: int,
    most_replicas: int,
    now: float,
    changing: bool,
    month_usd: float | None = None,
) -> Plan[dict[str, str]]:
    """Plan for an endpoint. `changing` says that this `up` will create or update it."""
    hourly, peak = instance_usd * replicas, instance_usd * max(replicas, most_replicas)
    ledger = _opened(identity, _limits(settings), hourly, peak, ENDPOINT_MARGIN_SECONDS, now)
    if live and live.tags.get(endpoint_tags.DEPLOYMENT) != identity.deployment_id:
        live = None
    before = live.ledger if live else None
    kept, current = {}, ledger
    if live and before:
        if cause := live.tags.get(endpoint_tags.TEARDOWN):
            raise GuardError(
                f"The endpoint is being torn down because of {words.cause(cause, before)}. "
                "Run `pulumi up` again once `tritonup cost` says that it is gone."
            )
        # The meter follows the instances that are observed, and not those that are asked for.
        ledger = before.succeeded_by(_continued(before, ledger, before.meter))
        current = live.metered(ledger, now)
        if changing:
            current = replace(current, meter=current.meter.at_rate(hourly, now))
        kept = {k: v for k, v in live.tags.items() if k.startswith(endpoint_tags.PREFIX)}
    with _leaving_in_force(before):
        if changing:
            require_an_hour(current, now)
        _require_room(current, now, month_usd, new=before is None)
    tags = kept | endpoint_tags.encode(ledger)
    tags |= endpoint_tags.encode_price(instance_type, instance_usd)
    lines = _lines(current, now, new=before is None)
    return Plan(ledger, tags, lines, expires_at(current), running=live is not None)


def require_an_hour(ledger: Ledger, now: float) -> None:
    """Refuse to create or update an endpoint that the budget could not see through it."""
    if ledger.limits.budget_usd is None:
        return
    spent = ledger.meter.spent(now)
    left = ledger.limits.budget_usd - spent
    if round(left, 6) < ledger.peak_hourly_usd:
        enough = math.ceil(spent + ledger.peak_hourly_usd + 0.01)
        raise GuardError(
            "SageMaker cannot delete an endpoint during a create or an update, which can take an "
            f"hour. An hour at the most replicas costs {words.usd(ledger.peak_hourly_usd)}, and "
            f"{words.usd(max(left, 0))} of the budget is left. Run "
            f"`pulumi config set budgetUsd {enough}` or more, or ask for fewer replicas."
        )


def _limits(settings: GuardSettings) -> Limits:
    if settings.budget_usd is None and settings.ttl is None and not settings.allow_unlimited_spend:
        raise SettingsError(
            "This stack rents a GPU, and nothing limits what that may cost. Run "
            "`pulumi config set budgetUsd 14` or `pulumi config set ttl 8h`. "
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


def _opened(
    identity: Identity, limits: Limits, hourly_usd: float, peak_usd: float, margin: int, now: float
) -> Ledger:
    meter = Meter(0.0, stored_usd(hourly_usd), int(now))
    return Ledger(identity, int(now), meter, limits, limits, stored_usd(peak_usd), margin)


def _continued(before: Ledger, fresh: Ledger, meter: Meter) -> Ledger:
    """`fresh` with the past of `before`. A limit that `extend` moved yields to a new setting."""
    old = asdict(before.configured)
    edited = {key: value for key, value in asdict(fresh.configured).items() if value != old[key]}
    limits = replace(before.limits, **edited)
    return replace(
        fresh, started=before.started, meter=meter, limits=limits, revision=before.revision
    )


@contextmanager
def _leaving_in_force(before: Ledger | None) -> Iterator[None]:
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


def _require_room(ledger: Ledger, now: float, month_usd: float | None, *, new: bool) -> None:
    monthly = ledger.limits.monthly_limit_usd
    if monthly is not None and month_usd is not None and month_usd >= monthly:
        raise GuardError(
            f"The account's bill for this month is {words.usd(month_usd)}, and `monthlyLimitUsd` "
            f"is {words.usd(monthly)}. Raise `monthlyLimitUsd`, or wait for the next month."
        )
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


def _lines(ledger: Ledger, now: float, *, new: bool) -> list[str]:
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
    if worst is None:
        month = words.usd(ledger.most_hourly_usd * 730)
        lines.append(f"Worst case: no limit (`allowUnlimitedSpend`), at about {month} a month.")
    else:
        lines.append(f"Worst case: {words.usd(worst)} in all, before storage, traffic and tax.")
    if verdict.ends is not None:
        lines.append(words.teardown(ledger, verdict, now))
    figures = words.limits(ledger)
    if policy.IDLE in figures:
        lines.append(f"It also goes after {figures[policy.IDLE]} without an inference.")
    if policy.MONTHLY in figures:
        lines.append(f"It also goes once the account's month has cost {figures[policy.MONTHLY]}.")
    if ledger.limits != ledger.configured:
        lines.append("Limits that `tritonup extend` moved stay until you change their settings.")
    return lines
