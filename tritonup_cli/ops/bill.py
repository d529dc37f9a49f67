"""The part of `status` that concerns a rented server: its spend, its guard, whether it is gone."""

from dataclasses import dataclass, field, replace
from pkgutil import resolve_name

from tritonup import wake
from tritonup.errors import TritonupError
from tritonup.guard.health import GuardHealth
from tritonup.ops.report import DeploymentStatus, Health, Spend
from tritonup.ops.running import Running
from tritonup.stack.guarded import GuardedStack
from tritonup.stack.survey import survey_one
from tritonup.targets import TARGETS, Cloud
from tritonup_cli.cost_month import add_month
from tritonup_cli.guard import outlook
from tritonup_cli.guard.outlook import Outlook

_API_PATIENCE_SECONDS = 5
_NOTHING = "The stack serves nothing. Run `pulumi up`."
_UNFINISHED = (
    "No `pulumi up` has finished, but the {} bills. "
    "`pulumi up` finishes the deployment, and `pulumi destroy` deletes the server."
)
_FORMER = "The {} of the stack's former target bills. `pulumi up` removes it."


@dataclass(frozen=True)
class _Bill:
    notes: list[str] = field(default_factory=list)
    spend: Spend | None = None
    guard: GuardHealth | None = None
    gone: bool = False


def add_bill(running: Running, status: DeploymentStatus) -> None:
    bill = running.seldom("bill", lambda: _ask_the_cloud(running, status))
    notes, spend, guard = bill.notes, bill.spend, bill.guard
    if bill.gone and status.health == Health.UNREACHABLE:
        status.health, status.notes = Health.GONE, []
    if guard and not spend and (spend := running.watchdog_spend(guard.clock_offset)):
        notes = guard.notes
        if guard.failing:
            spend = replace(spend, ends_at=None, seconds_left=None, cause=None)
    status.spend, status.guard = spend, guard.state if guard else None
    status.notes = notes + status.notes if guard and guard.failing else status.notes + notes


def _ask_the_cloud(running: Running, status: DeploymentStatus) -> _Bill:
    stack = GuardedStack(running.stack)
    if not status.address:
        stack.require_target()
        return _of_leftover(stack, [] if status.notes else [_NOTHING], _UNFINISHED)
    cloud = TARGETS[running.target].cloud if running.target in TARGETS else None
    if running.outputs.get(wake.OUTPUT):
        return _of_door(stack)
    if cloud and running.outputs.get(cloud.server_output):
        return _of_rented(running, stack, cloud)
    return _of_leftover(stack, [], _FORMER)


def _of_rented(running: Running, stack: GuardedStack, cloud: Cloud) -> _Bill:
    server_id, observed = running.outputs[cloud.server_output], running.observed_servers()
    try:
        current = _outlook(stack) if observed is None else outlook.of(observed, stack)
    except TritonupError as error:
        guard = resolve_name(cloud.account).check_guard(stack, server_id)
        notes = [f"The spend is unknown. {error}", *(guard.notes if guard else ())]
        return _Bill(notes, guard=guard)
    if current or observed is not None:
        return _foreseen(current) if current else _Bill()
    gone = f"{cloud.title} has no {cloud.noun} {server_id}."
    return _Bill([f"{gone} `tritonup cost` says why, and `pulumi up` rents another."], gone=True)


def _of_door(stack: GuardedStack) -> _Bill:
    try:
        found = survey_one(stack, patience=_API_PATIENCE_SECONDS)
        current = outlook.of(found.servers, stack)
    except TritonupError as error:
        return _Bill([f"The spend is unknown. {error}"])
    lines: list[str] = []
    add_month({}, lines, stack, found.clouds, current.seen if current else None)
    month = [line for line in lines if line][:1]
    return _foreseen(current, *month) if current else _Bill(month)


def _of_leftover(stack: GuardedStack, notes: list[str], news: str) -> _Bill:
    """For a server that is in no output. If one bills, `news` with its name replaces `notes`."""
    try:
        # A state that holds no deployment has rented nothing, and needs no credentials to say so.
        current = _outlook(stack) if stack.recorded else None
    except TritonupError as error:
        return _Bill([*notes, f"Whether a server bills is unknown. {error}"])
    return _foreseen(current, news.format(current.server.name)) if current else _Bill(notes)


def _outlook(stack: GuardedStack) -> Outlook | None:
    return outlook.of(survey_one(stack, patience=_API_PATIENCE_SECONDS).servers, stack)


def _foreseen(current: Outlook, *first: str) -> _Bill:
    guard, seen = current.guard, replace(current.seen, verdict=current.verdict)
    notes = [*first, *current.problems, *([] if guard.failing else guard.notes)]
    return _Bill(notes, Spend.observed(seen, current.now), guard)
