"""What the cloud's tags say about a deployment: whose it is, what it has cost, and its limits."""

import math
import re
import secrets
from dataclasses import dataclass, replace

from tritonup.guard import months
from tritonup.guard.errors import LedgerError

ID_PATTERN = "[0-9a-f]{16}"
HOUR = 3600


def new_id() -> str:
    """A deployment id."""
    return secrets.token_hex(8)


def stored_usd(amount: float) -> float:
    """`amount` as the tags keep it: in whole millionths of a dollar."""
    return round(amount * 1e6) / 1e6


@dataclass(frozen=True)
class Identity:
    """Every deletion must match `deployment_id`. The names lead back to the Pulumi stack."""

    deployment_id: str
    project: str
    stack: str

    def __post_init__(self) -> None:
        if not re.fullmatch(ID_PATTERN, self.deployment_id):
            raise LedgerError("A deployment id has 16 hexadecimal digits.")

    def __str__(self) -> str:
        return f"{self.project}/{self.stack}"


@dataclass(frozen=True)
class Meter:
    """`accrued_usd` was spent up to `since`, and `hourly_usd` has been the rate from then on."""

    accrued_usd: float
    hourly_usd: float
    since: int
    earlier_usd: float = 0.0
    """The part of `accrued_usd` that is known to have been spent before the month of `since`."""

    def spent(self, now: float) -> float:
        return self.accrued_usd + self.hourly_usd * max(0, now - self.since) / HOUR

    def spent_before(self, month: int) -> float:
        """`month` is that of `since`, or a later one."""
        return (
            self.spent(months.start(month)) if month > months.of(self.since) else self.earlier_usd
        )

    def at_rate(self, hourly_usd: float, when: float) -> "Meter":
        """The meter after a change of rate at `when`. Rounding never lowers the spend."""
        hourly_usd = stored_usd(hourly_usd)
        if hourly_usd == self.hourly_usd:
            return self
        second = math.floor(when) if hourly_usd > self.hourly_usd else math.ceil(when)
        since = max(self.since, second)
        accrued = math.ceil(round(self.spent(since) * 1e6, 3)) / 1e6
        earlier = math.floor(round(self.spent_before(months.of(since)) * 1e6, 3)) / 1e6
        return Meter(accrued, hourly_usd, since, earlier)


@dataclass(frozen=True)
class Limits:
    """`None` is no limit. Durations are seconds, and `ttl` counts from the deployment's start."""

    budget_usd: float | None = None
    ttl: int | None = None
    idle_timeout: int | None = None
    monthly_limit_usd: float | None = None


@dataclass(frozen=True)
class Allowance:
    """A deployment's share of `monthlyBudgetUsd`, in whole cents, for its guard to enforce."""

    month_id: str
    """The name of the stack's monthly record: 12 hexadecimal digits."""
    budget_usd: float
    month: int
    usd: float
    """The most that the deployment may spend in `month`."""
    later_usd: float
    """The same for each month after that."""

    def usd_in(self, month: int) -> float:
        return self.later_usd if month > self.month else self.usd


@dataclass(frozen=True)
class Ledger:
    """A deployment from create to destroy."""

    identity: Identity
    started: int
    meter: Meter
    limits: Limits
    """Those in force."""
    configured: Limits
    """The stack's settings at the last `up`. They differ from `limits` where `extend` was used."""
    peak_hourly_usd: float
    """The highest rate that autoscaling can reach."""
    margin: int
    """The seconds that a teardown may take, for which the budget keeps a reserve."""
    revision: int = 1
    allowance: Allowance | None = None
    leased: bool = False
    """Whether jobs rented it, so that it goes once none of them has a live lease."""

    @property
    def deadline(self) -> int | None:
        return None if self.limits.ttl is None else self.started + self.limits.ttl

    @property
    def most_hourly_usd(self) -> float:
        return max(self.peak_hourly_usd, self.meter.hourly_usd)

    @property
    def reserve_usd(self) -> float:
        return self.most_hourly_usd * self.margin / HOUR

    def succeeded_by(self, changed: "Ledger") -> "Ledger":
        """`changed` as the next revision, unless it changes nothing."""
        return self if changed == self else replace(changed, revision=self.revision + 1)
