"""The part of `status` that concerns a rented server: its spend, its guard, whether it is gone."""

from dataclasses import dataclass, field, replace
from typing import Self

from tritonup.errors import TritonupError
from tritonup.guard.health import GuardHealth
from tritonup.ops.report import Report, Spend
from tritonup_cli.guard import clouds, guards, outlook
from tritonup_cli.guard.outlook import Outlook
from tritonup_cli.guard.stacks import GuardedStack
from tritonup_cli.ops.deployment import Deployment

_API_PATIENCE_SECONDS = 5
_NOTHING = "The stack serves nothing. Run `pulumi up`."


@dataclass(frozen=True)
class Bill:
    notes: list[str] = field(default_factory=list)
    spend: Spend | None = None
    guard: GuardHealth | None = None
    gone: bool = False

    @classmethod
    def foreseen(cls, current: Outlook, *first: str) -> Self:
        guard, seen = current.guard, replace(current.seen, verdict=current.verdict)
        notes = [*first, *current.problems, *([] if guard.failing else guard.notes)]
        return cls(notes, Spend.observed(seen, current.now), guard)

    def with_spend(self, spend: Spend) -> Self:
        """For a bill whose spend the cloud did not give."""
        if self.guard and self.guard.failing:
            spend = replace(spend, ends_at=None, seconds_left=None, cause=None)
        return replace(self, spend=spend, notes=self.guard.notes if self.guard else [])

    def add_to(self, report: Report) -> None:
        report.spend, report.guard = self.spend, self.guard.state if self.guard else None
        report.notes += self.notes


def of_droplet(deployment: Deployment) -> Bill:
    stack, number = GuardedStack(deployment.stack), int(deployment.outputs["dropletId"])
    try:
        current = _outlook(stack)
    except TritonupError as error:
        guard = guards.check_droplet(stack, number)
        return Bill([f"The spend is unknown. {error}", *guard.notes], guard=guard)
    if current:
        return Bill.foreseen(current)
    gone = f"DigitalOcean has no droplet {number}."
    return Bill([f"{gone} `tritonup cost` says why, and `pulumi up` rents another."], gone=True)


def of_unfinished(deployment: Deployment) -> Bill:
    """A first `up` that failed, or still runs, has rented a server that is in no output."""
    stack = GuardedStack(deployment.stack)
    stack.require_target()
    try:
        # A state that holds no deployment has rented nothing, and needs no credentials to say so.
        current = _outlook(stack) if stack.held else None
    except TritonupError as error:
        return Bill([f"{_NOTHING} Whether a server bills is unknown. {error}"])
    if current is None:
        return Bill([_NOTHING])
    return Bill.foreseen(
        current,
        f"No `pulumi up` has finished, but the {current.server.name} bills. "
        "`pulumi up` goes on with it, and `pulumi destroy` ends it.",
    )


def of_former_target(deployment: Deployment) -> Bill:
    """An `up` that moved the stack to a target that rents nothing may have left the server."""
    stack = GuardedStack(deployment.stack)
    try:
        current = _outlook(stack) if stack.held else None
    except TritonupError as error:
        return Bill([f"Whether the server of the stack's former target bills is unknown. {error}"])
    if current is None:
        return Bill()
    left = f"The {current.server.name} of the stack's former target bills. `pulumi up` removes it."
    return Bill.foreseen(current, left)


def _outlook(stack: GuardedStack) -> Outlook | None:
    return outlook.of(clouds.survey_one(stack, patience=_API_PATIENCE_SECONDS).servers, stack)
