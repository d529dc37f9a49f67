"""Tell a client that has lost a rented server whether the guard ended it."""

import time

from tritonup.errors import TritonupError
from tritonup.guard import policy, words
from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack
from tritonup.stack.survey import survey_one
from tritonup.targets import CLOUDS

_PATIENCE_SECONDS = 5
_AGAIN = "`pulumi up` rents a new server, which starts a new budget."
_RAISE = "To let it run longer, first raise `{}`."
_SEE_LOG = " `tritonup logs --source guard` says if a limit ended it."
_SETTINGS = {
    policy.BUDGET: "budgetUsd",
    policy.TTL: "ttl",
    policy.IDLE: "idleTimeout",
    policy.MONTHLY: "monthlyLimitUsd",
}


def explain(stack: Stack, symptom: str) -> str:
    """The cause in place of `symptom`, where the cloud shows one."""
    guarded = GuardedStack(stack)
    try:
        return _ended(guarded) or symptom
    except TritonupError:
        # A client needs no credentials for the cloud, and often has none.
        expires = guarded.plain_outputs.get("expiresAt")
        if expires and expires <= words.iso(time.time()):
            return (
                "The server does not answer, and the cost guard has probably deleted it: as of the "
                f"last `pulumi up`, its budget or ttl ended at {expires}. `tritonup cost` confirms "
                f"that. {_AGAIN}"
            )
        return (
            f"{symptom}\nThe cost guard may have deleted the server. Run `tritonup cost` to find "
            f"out. If so, {_AGAIN}"
        )


def _ended(stack: GuardedStack) -> str | None:
    found = survey_one(stack, patience=_PATIENCE_SECONDS)
    for server in found.servers[-1:]:
        if seen := server.observe(server.now()):
            cause = seen.verdict.cause
            # A watchdog cannot see the month's bill, so being past that limit ends nothing.
            if not seen.verdict.due or (cause == policy.MONTHLY and server.has_watchdog):
                return None
            limit = words.cause(cause, seen.ledger)
            return f"The cost guard is ending the {server.name} because of {limit}. {_next(cause)}"
    for recorded in stack.recorded:
        past = found.past_server(recorded.deployment_id)
        if past and past.id in recorded.server_ids:
            return (
                f"The cost guard deleted {past.name} at {words.moment(past.when)} because of "
                f"{words.cause(past.cause)}, when it had cost {words.usd(past.spent_usd)}. "
                f"{_next(past.cause)}"
            )
    cloud = CLOUDS.get(stack.cloud or "")
    # A watchdog's log goes with its server.
    log = _SEE_LOG if cloud and not cloud.watchdog else ""
    return (
        "The cloud confirms that the server is gone: the cost guard, `tritonup reap` or a person "
        f"deleted it.{log} {_AGAIN}"
    )


def _next(cause: str | None) -> str:
    if cause == policy.MONTH:
        return "To rent another server this month, raise `monthlyBudgetUsd` and run `pulumi up`."
    return f"{_AGAIN} {_RAISE.format(_SETTINGS[cause])}" if cause in _SETTINGS else _AGAIN
