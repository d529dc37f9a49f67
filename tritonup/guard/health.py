"""Whether a server's own guard is at work, and what follows for its teardown."""

from dataclasses import dataclass, replace

from tritonup.guard import policy, words
from tritonup.guard.policy import Verdict

# The commands print these in their JSON, as `guard`.
WORKING = "working"
NOT_WORKING = "not working"
NONE = "none"
NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class GuardHealth:
    state: str
    reason: str = ""
    idle_ends: int | None = None
    """When a watchdog will end its server for idleness, which only that server sees."""
    clock_offset: float = 0
    """The seconds by which the cloud's clock was seen to be ahead of this computer's."""

    @property
    def failing(self) -> bool:
        return self.state == NOT_WORKING

    @property
    def notes(self) -> list[str]:
        opening = {
            NOT_WORKING: "The guard is NOT WORKING, so the server can bill past its limits.",
            NONE: "The server has no guard, so only `tritonup reap` enforces its limits.",
            NOT_CHECKED: "Could not check that the guard works.",
        }.get(self.state)
        return [f"{opening} {self.reason}".strip()] if opening else []

    def foresee(self, verdict: Verdict) -> Verdict:
        """What the tags say, with the idleness that the guard sees and no promise that it fails."""
        if self.failing:
            return replace(verdict, cause=None, ends=None)
        idle = self.idle_ends
        if idle is None or verdict.due or (verdict.ends is not None and verdict.ends <= idle):
            return verdict
        return replace(verdict, cause=policy.IDLE, ends=idle)


def overdue(verdict: Verdict, health: GuardHealth, *, has_watchdog: bool) -> list[str]:
    """A line for a server that is past a limit which nothing in the cloud will enforce."""
    unseen = has_watchdog and verdict.cause == policy.MONTHLY
    if verdict.due and (unseen or health.state in (NOT_WORKING, NONE)):
        limit = words.cause(verdict.cause)
        return [f"The server is past {limit}, and bills until `tritonup reap` deletes it."]
    return []
