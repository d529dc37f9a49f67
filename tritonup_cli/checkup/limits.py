"""The guard's limits, in one line."""

from tritonup.guard import policy, words
from tritonup.guard.ledger import Ledger
from tritonup_cli.checkup import Doubt
from tritonup_cli.guard.figures import limits_text


def limits_line(ledger: Ledger, now: float) -> str:
    """For the ledger that a new deployment would get."""
    ends = policy.decide(ledger, now).ends
    if ends is None:
        raise Doubt("Nothing caps the spend. Set `budgetUsd` or `ttl`.")
    return f"{limits_text(ledger)}: a new server would last {words.span(ends - now)} at most"
