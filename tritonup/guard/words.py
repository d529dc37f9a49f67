"""Amounts, times and causes as the guard's messages write them."""

import time

from tritonup.guard import policy
from tritonup.guard.ledger import Ledger

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_LAST_SECOND = 253402300799  # Of the year 9999, past which a date cannot be written.


def usd(amount: float) -> str:
    return f"${amount:,.2f}"


def rate(hourly_usd: float) -> str:
    return f"${hourly_usd:,.3f}".removesuffix("0") + " an hour"


def span(seconds: float) -> str:
    """`2d 3h` or `45s`: the largest unit that applies, and the next."""
    left = max(0, int(seconds))
    parts: list[str] = []
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(filter(None, parts[:2])) or "0s"


def moment(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", _calendar(when))


def iso(when: float | None) -> str | None:
    return None if when is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", _calendar(when))


def cause(name: str | None, ledger: Ledger | None = None) -> str:
    """What ends a deployment, to follow "because of". With `ledger`, it gives the figure."""
    phrase = {
        policy.BUDGET: "its budget",
        policy.TTL: "its ttl",
        policy.IDLE: "its idle timeout",
        policy.MONTHLY: "the account's monthly limit",
        policy.MONTH: "the stack's monthly budget",
        policy.LEASE: "the end of its last job's lease",
        policy.JOB: "the end of its last job",
        policy.ALERT: "an alert",
        policy.REQUEST: "`tritonup reap --now`",
    }.get(name or "", "a limit")
    figure = limits(ledger).get(name or "") if ledger else None
    return f"{phrase} of {figure}" if figure else phrase


def teardown(ledger: Ledger, verdict: policy.Verdict, now: float) -> str:
    if verdict.ends is None:
        return "Teardown: none is scheduled."
    when = "now" if verdict.due else f"about {moment(verdict.ends)}, in {span(verdict.ends - now)}"
    return f"Teardown: {when}, because of {cause(verdict.cause, ledger)}."


def limits(ledger: Ledger) -> dict[str, str]:
    """The figure of each limit in force, by the cause that it gives."""
    now = ledger.limits
    figures = {
        policy.BUDGET: now.budget_usd is not None and usd(now.budget_usd),
        policy.TTL: now.ttl is not None and span(now.ttl),
        policy.IDLE: now.idle_timeout is not None and span(now.idle_timeout),
        policy.MONTHLY: now.monthly_limit_usd is not None and usd(now.monthly_limit_usd),
        policy.MONTH: ledger.allowance is not None and usd(ledger.allowance.budget_usd),
    }
    return {name: figure for name, figure in figures.items() if figure}


def limits_text(ledger: Ledger) -> str:
    names = {policy.MONTH: "monthly budget"}
    listed = (f"{names.get(name, name)} {figure}" for name, figure in limits(ledger).items())
    return ", ".join(listed) or "none"


def _calendar(when: float) -> time.struct_time:
    return time.gmtime(min(max(when, 0), _LAST_SECOND))
