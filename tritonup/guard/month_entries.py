"""The entries of a stack's monthly record, as text that fits a tag: `hold:<name>:v1:t…`.

Entries are only ever added, so writers never overwrite each other, and their order does not
matter. A *rental* is the life of one ledger, which goes on through a replacement of its server.
"""

import math
import re
from dataclasses import dataclass, replace

from tritonup.guard import months, policy, records
from tritonup.guard.errors import LedgerError
from tritonup.guard.ledger import Ledger

# The kinds are stored, so they never change.
HOLD = "hold"
"""The most that a rental can spend under one revision of its ledger."""
VOID = "void"
"""The cloud refused the server for which a hold was made."""
END = "end"
"""What a rental cost. It gives back the holds up to its revision."""
CHARGE = "charge"
"""A fixed amount for the whole month."""
WORK = "work"
"""The rows and tokens of a job."""

NAME_PATTERN = "[a-z0-9-]{1,40}"
_KINDS = (HOLD, VOID, END, CHARGE, WORK)
_COUNTS = {"t": "when", "s": "started", "r": "revision", "n": "rows", "k": "tokens"}
_AMOUNTS = {
    "a": "spent_usd",
    "o": "earlier_usd",
    "h": "hourly_usd",
    "p": "peak_hourly_usd",
    "m": "month_usd",
    "l": "later_usd",
    "z": "total_usd",
    "f": "least_usd",
}


@dataclass(frozen=True)
class Entry:
    kind: str
    name: str
    """Of the deployment, the charge or the job."""
    when: int = 0
    started: int = 0
    """With `name`, it tells one rental from another."""
    revision: int = 0
    spent_usd: float = 0
    """From `started` until `when`, or the amount of a charge."""
    earlier_usd: float = 0
    """The part of `spent_usd` that fell before the month of `when`."""
    hourly_usd: float = 0
    peak_hourly_usd: float = 0
    month_usd: float = 0
    """The most that the rental can spend in the month of `when`."""
    later_usd: float = 0
    """The most that it can spend in each month after that."""
    total_usd: float = 0
    """The most that it can spend in all. Zero is no limit."""
    least_usd: float = 0
    """What it costs even if it ends at once."""
    rows: int = 0
    tokens: int = 0

    @property
    def rental(self) -> tuple[str, int]:
        return self.name, self.started

    def __str__(self) -> str:
        counts = {key: getattr(self, name) for key, name in _COUNTS.items()}
        amounts = {key: _micro_up(getattr(self, name)) for key, name in _AMOUNTS.items()}
        fields = {key: number for key, number in (counts | amounts).items() if number}
        return f"{self.kind}:{self.name}:{records.write(fields)}"


def parse(text: str) -> Entry:
    """Raises `LedgerError`, since an entry that was skipped could be spend that was missed."""
    try:
        kind, name, rest = text.split(":", 2)
        fields = records.read(rest)
        if kind not in _KINDS or not re.fullmatch(NAME_PATTERN, name):
            raise ValueError(kind)
        counts = {name: fields.get(key, 0) for key, name in _COUNTS.items()}
        if not 0 < counts["when"] < 1 << 34:
            raise ValueError(rest)
    except (ValueError, LedgerError):
        raise LedgerError(
            f"The month's spend is unknown, since its record has the entry `{text}`, which cannot "
            "be read. If a newer tritonup wrote it, upgrade this one. Otherwise delete that entry."
        ) from None
    amounts = {name: fields.get(key, 0) / 1e6 for key, name in _AMOUNTS.items()}
    return Entry(kind, name, **counts, **amounts)  # type: ignore[arg-type]


def rental_of(ledger: Ledger) -> tuple[str, int]:
    return ledger.identity.deployment_id, ledger.started


def ending(ledger: Ledger, when: float) -> Entry:
    """For a rental that is over by `when`."""
    second, meter = max(math.ceil(when), ledger.meter.since), ledger.meter
    return Entry(
        END,
        ledger.identity.deployment_id,
        second,
        ledger.started,
        ledger.revision,
        spent_usd=meter.spent(second),
        earlier_usd=meter.spent_before(months.of(second)),
    )


def hold(ledger: Ledger, now: float, minimum_usd: float = 0) -> Entry:
    """For a ledger with an allowance. `minimum_usd` is the least that a new server is billed."""
    assert ledger.allowance
    so_far = ending(ledger, math.floor(now))
    month, total = months.of(so_far.when), policy.worst_case_usd(ledger, so_far.when)
    most = math.inf if total is None else total
    return replace(
        so_far,
        kind=HOLD,
        hourly_usd=ledger.meter.hourly_usd,
        peak_hourly_usd=ledger.most_hourly_usd,
        month_usd=max(0, min(ledger.allowance.usd_in(month), most - so_far.earlier_usd)),
        later_usd=max(0, min(ledger.allowance.later_usd, most - so_far.spent_usd)),
        total_usd=total or 0,
        least_usd=so_far.spent_usd + minimum_usd if minimum_usd else 0,
    )


def _micro_up(usd: float) -> int:
    return math.ceil(round(usd * 1e6, 3))
