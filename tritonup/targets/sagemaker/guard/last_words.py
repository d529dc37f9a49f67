"""The line that the guard logs at a teardown, from which a job learns why its endpoint went."""

import re
from collections.abc import Sequence

from tritonup.guard import records
from tritonup.guard.ledger import Ledger

WITHIN_LIMITS = "within limits"
_LINE = re.compile(r"teardown ([a-z]+) (v1[:a-z0-9]+)")
LOG_FILTER = f'?teardown ?"{WITHIN_LIMITS}"'
"""Finds the lines that `read` needs."""


def write(cause: str, ledger: Ledger, now: float) -> str:
    fields = {"t": int(now), "a": records.micro(ledger.meter.spent(now))}
    return f"teardown {cause} {records.write(fields)}"


def read(log: Sequence[str]) -> tuple[str, int, float] | None:
    """The cause, time and spend of the last teardown, unless an endpoint has run since."""
    for line in map(str.strip, reversed(log)):
        if line == WITHIN_LIMITS:
            break
        if match := _LINE.fullmatch(line):
            fields = records.read(match[2])
            return match[1], fields["t"], fields["a"] / 1e6
    return None
