"""What a running deployment has cost and when it ends, as both `cost` and `status` tell it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tritonup.guard import health, words
from tritonup.guard.health import GuardHealth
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
