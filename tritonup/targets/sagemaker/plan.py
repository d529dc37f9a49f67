"""What `pulumi up` writes into an endpoint's tags, and says of its limits. Pure."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from tritonup.guard import plan, words
from tritonup.guard.errors import GuardError
from tritonup.guard.ledger import Identity, Ledger, stored_usd
from tritonup.guard.plan import Plan
from tritonup.targets.sagemaker import CLOUD
from tritonup.targets.sagemaker.guard import endpoint_tags
from tritonup.targets.sagemaker.guard.endpoints import Endpoint
from tritonup.targets.sagemaker.month_budget import Share

if TYPE_CHECKING:
    from tritonup.settings.guard import GuardSettings

# Autoscaling takes some minutes, in which SageMaker refuses a deletion.
ENDPOINT_MARGIN_SECONDS = 900


def plan_endpoint(
    settings: GuardSettings,
    live: Endpoint | None,
    *,
    identity: Identity,
    instance_type: str,
    instance_usd: float,
    replicas: int,
    most_replicas: int,
    now: float,
    changing: bool,
    month_usd: float | None = None,
    share: Share | None = None,
    job: str | None = None,
    replacing: bool = False,
) -> Plan[dict[str, str]]:
    """Plan for an endpoint. `changing` says that this `up` will create or update it.

    `job` is the one that rents. `replacing` says that `live` goes, and only its ledger goes on.
    """
    hourly, peak = instance_usd * replicas, instance_usd * max(replicas, most_replicas)
    if live and live.tags.get(endpoint_tags.DEPLOYMENT) != identity.deployment_id:
        live = None
    before = live.ledger if live else None
    ledger = plan.new_ledger(
        identity, plan.limits_in(settings), hourly, peak, ENDPOINT_MARGIN_SECONDS, now
    )
    ledger = replace(
        ledger,
        leased=plan.is_leased(None if replacing else before, job),
        allowance=before.allowance if before and share else None,
    )
    kept, current, unstoppable = {}, ledger, peak
    if live and before:
        if cause := live.tags.get(endpoint_tags.TEARDOWN):
            raise GuardError(
                f"The endpoint is being torn down because of {words.cause(cause, before)}. "
                "Run `pulumi up` again once `tritonup cost` says that it is gone."
            )
        # The meter follows the instances that are observed, and not those that are asked for.
        ledger = before.succeeded_by(plan.continued(before, ledger, before.meter))
        current = live.metered(ledger, now)
        if not replacing:  # An update runs both fleets.
            unstoppable = max(peak, current.meter.hourly_usd + hourly)
        if changing:
            current = replace(current, meter=current.meter.at_rate(hourly, now))
        kept = {k: v for k, v in live.tags.items() if k.startswith(endpoint_tags.PREFIX)}
    with plan.leaving_in_force(before):
        if changing:
            require_an_hour(current, now)
        plan.require_room(replace(current, allowance=None), now, month_usd, new=before is None)
        if share:  # Last, since it may reserve.
            current = share(current, stored_usd(unstoppable) if changing else 0)
            ledger = replace(ledger, allowance=current.allowance, revision=current.revision)
    tags = kept | endpoint_tags.encode(ledger)
    tags |= endpoint_tags.encode_price(instance_type, instance_usd)
    if job and ledger.leased:
        tags |= endpoint_tags.encode_lease(job, now)
    lines = plan.preview_lines(current, now, CLOUD, new=before is None)
    lines += plan.lease_lines(before, ledger, CLOUD)
    return Plan(ledger, tags, lines, plan.expires_at(current), running=live is not None)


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
