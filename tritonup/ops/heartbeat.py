"""What a host's watchdog wrote at its last good run."""

from dataclasses import dataclass
from typing import Self

from tritonup.guard import metrics
from tritonup.guard.ledger import HOUR
from tritonup.ops.figures import samples
from tritonup.ops.report import Spend
from tritonup.ops.server import Reader

# The watchdog runs every 15 seconds, and one run may take 90.
_STALE_SECONDS = 180


@dataclass(frozen=True)
class Heartbeat:
    checked: float
    spent_usd: float
    hourly_usd: float
    budget_usd: float | None
    ends: float | None
    cause: str | None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = list(samples(text))
        values = {name: value for name, _, value in found}
        if not values.keys() >= {metrics.CHECKED, metrics.SPENT, metrics.HOURLY}:
            return None
        return cls(
            checked=values[metrics.CHECKED],
            spent_usd=values[metrics.SPENT],
            hourly_usd=values[metrics.HOURLY],
            budget_usd=values.get(metrics.BUDGET),
            ends=values.get(metrics.TEARDOWN),
            cause=next((labels["cause"] for _, labels, _ in found if "cause" in labels), None),
        )

    def silence(self, now: float) -> str | None:
        """A sentence, if it is too old to be believed."""
        if now - self.checked <= _STALE_SECONDS:
            return None
        return (
            f"The server's guard has not read its limits for {(now - self.checked) / 60:.0f} "
            "minutes. `tritonup logs --source guard` says why."
        )

    def spend(self, now: float) -> Spend:
        return Spend.at(
            now,
            spent=self.spent_usd + self.hourly_usd * max(0, now - self.checked) / HOUR,
            hourly=self.hourly_usd,
            budget=self.budget_usd,
            ends=self.ends,
            cause=self.cause,
        )


def url(reader: Reader) -> str:
    """Where the gateway serves it."""
    return reader.server.metrics_url.removesuffix("/metrics") + metrics.URL_PATH
