"""What a running deployment has cost and when it ends, for `cost`, `extend` and `status`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tritonup.guard import health, words
from tritonup.guard.health import GuardHealth
from tritonup.guard.ledger import Ledger
from tritonup.guard.policy import Verdict
from tritonup.guard.servers import Observation, RentedServer
from tritonup.stack.guarded import GuardedStack


@dataclass(frozen=True)
class Outlook:
    server: RentedServer
    seen: Observation
    guard: GuardHealth
    now: float
    others: Sequence[RentedServer]
    """The stack's older servers."""

    @property
    def verdict(self) -> Verdict:
        return self.guard.foresee(self.seen.verdict)

    @property
    def teardown(self) -> str:
        if self.guard.failing:
            return "Teardown: do not count on one, since the guard is not working."
        return words.teardown(self.seen.ledger, self.verdict, self.now)

    @property
    def problems(self) -> list[str]:
        return [
            *(self.guard.notes if self.guard.failing else ()),
            *health.overdue(self.seen.verdict, self.guard, has_watchdog=self.server.has_watchdog),
            *self.seen.blind_spots,
            *(
                f"The {other.name} bills for this stack too, until `pulumi up` or `pulumi destroy` "
                "removes it. It is counted here only if a change of size or region is replacing it."
                for other in self.others
            ),
        ]


def of(servers: Sequence[RentedServer], stack: GuardedStack) -> Outlook | None:
    """By the newest of `servers` that still exists. `None` means that all are confirmed gone."""
    older = list(servers)
    while older:
        server = older.pop()
        now = server.now()
        if seen := server.observe(now):
            return Outlook(server, seen, server.check_guard(stack), now, older)
    return None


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
