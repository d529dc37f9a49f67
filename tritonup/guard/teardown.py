"""Judge one server from outside, and delete it if it must go."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from tritonup.guard import notify, words
from tritonup.guard.errors import GuardError, LedgerError
from tritonup.guard.health import GuardHealth
from tritonup.guard.ledger import Identity
from tritonup.guard.servers import Observation, RentedServer

# An outcome's states, which `tritonup reap --json` prints.
WITHIN_LIMITS = "within limits"
WOULD_TEAR_DOWN = "would tear down"
TORN_DOWN = "torn down"
GONE = "gone"
FAILED = "failed"


@dataclass
class TeardownResult:
    identity: Identity
    server: str
    state: str
    cause: str | None = None
    """Of the teardown, be it past or to come."""
    ends: int | None = None
    spent_usd: float | None = None
    problems: list[str] = field(default_factory=list)
    guard: str | None = None
    """How its own guard stands, for a server that stays."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TeardownOrder:
    """To tear down whatever the limits say."""

    cause: str
    detail: str = ""


def judge(
    server: RentedServer,
    *,
    order: TeardownOrder | None = None,
    dry_run: bool = False,
    timeout: float,
    tell: Callable[[Identity, str], None],
    check_guard: Callable[[RentedServer], GuardHealth] | None = None,
) -> TeardownResult:
    """Never raises a `GuardError`. `tell` gets the messages, and must not block."""
    outcome = TeardownResult(server.identity, server.name, WITHIN_LIMITS)
    try:
        now = server.now()
        seen = _observe(server, now, order)
        if seen:
            outcome.cause, outcome.ends = seen.verdict.cause, seen.verdict.ends
            outcome.spent_usd = seen.verdict.spent_usd
        if order:
            outcome.cause, outcome.ends = order.cause, int(now)
        elif seen is None:
            outcome.state = GONE
            return outcome
        elif not seen.verdict.due:
            outcome.problems += seen.blind_spots
            if not dry_run:
                server.record(seen)
            if check_guard:
                _add_guard(outcome, server, seen, check_guard(server))
            return outcome
        if dry_run:
            outcome.state = WOULD_TEAR_DOWN
            return outcome
        who, cause, detail = server.identity, outcome.cause, order.detail if order else ""
        if seen:
            tell(who, notify.starting(seen.ledger, server.name, cause, now, detail))
        else:
            tell(who, f"Tearing down {who} ({server.name}) because of {words.cause(cause)}.")
        server.delete(str(cause), timeout)
    except GuardError as error:
        outcome.state = FAILED
        outcome.problems.append(str(error))
    else:
        outcome.state = TORN_DOWN
        tell(server.identity, notify.confirmed(server.identity, server.name))
    return outcome


def _add_guard(
    outcome: TeardownResult, server: RentedServer, seen: Observation, health: GuardHealth
) -> None:
    outcome.guard = health.state
    if server.is_off:
        outcome.notes += health.notes  # No fault: `reap` is the enforcer of such a server.
        return
    verdict = health.foresee(seen.verdict)
    outcome.cause, outcome.ends = verdict.cause, verdict.ends
    (outcome.problems if health.failing else outcome.notes).extend(health.notes)


def _observe(server: RentedServer, now: float, order: TeardownOrder | None) -> Observation | None:
    if not order:
        return server.observe(now)
    with suppress(LedgerError):  # An order needs no limits: the deployment's tag is enough.
        return server.observe(now)
    return None
