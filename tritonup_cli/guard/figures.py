"""A ledger as `cost` and `extend` print it."""

from typing import Any

from tritonup.guard import words
from tritonup.guard.ledger import Ledger
from tritonup.guard.policy import Verdict


def limits_json(ledger: Ledger, verdict: Verdict, now: float) -> dict[str, Any]:
    limits = ledger.limits
    return {
        "deploymentId": ledger.identity.deployment_id,
        "startedAt": words.iso(ledger.started),
        "hourlyUsd": ledger.meter.hourly_usd,
        "spentUsd": round(verdict.spent_usd, 4),
        "budgetUsd": limits.budget_usd,
        "deadline": words.iso(ledger.deadline),
        "idleTimeoutSeconds": limits.idle_timeout,
        "monthlyLimitUsd": limits.monthly_limit_usd,
        "endsAt": words.iso(verdict.ends),
        "secondsLeft": None if verdict.ends is None else max(0, int(verdict.ends - now)),
        "cause": verdict.cause,
    }
