"""What `pulumi up` writes into a droplet's tags, and says of its limits. Pure."""

from collections.abc import Callable
from dataclasses import replace

from tritonup.errors import SettingsError
from tritonup.guard import month_record, plan, words
from tritonup.guard.ledger import Identity, Ledger, Meter, stored_usd
from tritonup.guard.plan import Plan
from tritonup.targets.digitalocean import CLOUD, droplet_tags, month
from tritonup.targets.digitalocean.droplet_tags import Ending
from tritonup.targets.digitalocean.droplets import Droplet
from tritonup.targets.digitalocean.settings import DropletGuardSettings

# Several runs of the droplet's timer, each with its retries.
DROPLET_MARGIN_SECONDS = 120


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
    replacing: bool = False,
    allow: Callable[[Ledger], Ledger] = lambda ledger: ledger,
    job: str | None = None,
    stray: bool = False,
) -> Plan[list[str]]:
    """Plan for a droplet at `hourly_usd`.

    `ended` is the report of the last one if it is gone, and `paused` its ledger if `up` deleted it.
    `beside_usd` is the rate of those that run until this one replaces them, and `month_usd` is
    the account's bill. `replacing` says that `up` rents a droplet although one is `live`.
    `allow` gives a ledger its share of the month, and `job` is the one that runs this `up`.
    `stray` says that `live` is left from an interrupted `up`, and goes.
    """
    limits = plan.limits_in(settings)
    if settings.guard_token is None and not settings.allow_unguarded_droplet:
        raise SettingsError(
            "`guardToken` is not set, so the droplet could not delete itself. Make a DigitalOcean "
            "token with the scopes droplet:read, droplet:delete, tag:read and tag:create, and run "
            "`pulumi config set --secret guardToken`. To rely on a scheduled `tritonup reap` "
            "instead, run `pulumi config set allowUnguardedDroplet true`."
        )
    before = live.ledger if live else None
    if job and paused and paused.leased:  # An earlier job's ttl and budget ended with that job.
        paused = None
    # A droplet whose record was taken off it has still been billing since it was made.
    start = min(now, live.created) if live else now
    ledger = plan.new_ledger(
        identity, limits, hourly_usd, hourly_usd, DROPLET_MARGIN_SECONDS, start
    )
    staying = None if stray else before
    unrecorded = live and not before and not stray  # It serves, though its ledger was taken off.
    ledger = replace(ledger, leased=plan.is_leased(staying, job) and not unrecorded)
    if live and before:
        meter = live.at_own_price(before.meter).at_rate(hourly_usd + beside_usd, now)
        ledger = before.succeeded_by(allow(plan.continued(before, ledger, meter)))
    elif live:
        meter = Meter(0.0, stored_usd(live.hourly_usd or hourly_usd), ledger.started)
        ledger = allow(replace(ledger, meter=meter.at_rate(hourly_usd + beside_usd, now)))
    elif paused:
        meter = paused.meter.at_rate(hourly_usd, now)
        ledger = paused.succeeded_by(allow(plan.continued(paused, ledger, meter)))
    else:
        ledger = allow(ledger)
    new = live is None and paused is None
    with plan.leaving_in_force(before):
        if live is None or replacing:
            month_record.require_room(ledger, now, month.minimum_usd(hourly_usd))
        plan.require_room(ledger, now, month_usd, new=new)
    alone = replace(ledger, meter=ledger.meter.at_rate(hourly_usd, now))
    lines = plan.preview_lines(alone, now, CLOUD, new=new, guarded=settings.guard_token is not None)
    lines += plan.lease_lines(staying, ledger, CLOUD)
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
    elif live is None or replacing:
        lines.append(
            "The new droplet cannot delete itself if you power it off, or if `up` stops before it "
            "installs the cost guard. It still bills then, so schedule `tritonup reap` too."
        )
    tags = droplet_tags.encode(ledger, live.tags if live else ())
    return Plan(ledger, tags, lines, plan.expires_at(alone), running=live is not None)
