"""Move a deployment's limits outwards."""

from dataclasses import replace
from typing import Any

from tritonup.guard import policy, words
from tritonup.guard.errors import GuardError
from tritonup.guard.ledger import Ledger, Limits, stored_usd

_NAMES = {
    "budget_usd": ("budgetUsd", policy.BUDGET, " To add to it, use --add-usd."),
    "ttl": ("ttl", policy.TTL, " It counts from the deployment's start; to add to it, use --by."),
    "idle_timeout": ("idleTimeout", policy.IDLE, ""),
    "monthly_limit_usd": ("monthlyLimitUsd", policy.MONTHLY, ""),
}


def extended(ledger: Ledger, *, to: Limits, by: Limits) -> Ledger:
    """The ledger with the limits that `to` names set, and those that `by` names raised.

    It refuses to tighten one, which is more likely a total mistaken for an addition than a wish,
    and could end the deployment on the spot.
    """
    moved: dict[str, Any] = {}
    for name, (key, cause, hint) in _NAMES.items():
        present, total, more = (getattr(limits, name) for limits in (ledger.limits, to, by))
        if total is None and more is None:
            continue
        how = f"Use `pulumi config set {key}` and `pulumi up`"
        if present is None:
            raise GuardError(f"The deployment has no `{key}` to extend. {how} to give it one.")
        value = (present if total is None else total) + (more or 0)
        if value < present:
            raise GuardError(
                f"That would lower `{key}`, which is {words.limits(ledger)[cause]}.{hint} "
                f"{how} to lower it."
            )
        moved[name] = stored_usd(value) if name.endswith("_usd") else value
    return ledger.succeeded_by(replace(ledger, limits=replace(ledger.limits, **moved)))
