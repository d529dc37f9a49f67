"""A finished sweep and what it costs, as a table, as sentences and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from tritonup.bench.sweep import Level, best
from tritonup.text import counted

_MILLION = 1e6


def usd_per_million(hourly_usd: float, per_second: float) -> float:
    """For a server that is kept this busy."""
    return hourly_usd / (per_second * 3600) * _MILLION


@dataclass(frozen=True)
class BreakEven:
    """For a server that runs all day. Volumes are in the unit of the API's price."""

    api_usd_per_million: float
    per_day: float
    capacity_per_day: float

    @classmethod
    def of(cls, hourly_usd: float, api_usd_per_million: float, per_second: float) -> "BreakEven":
        per_day = hourly_usd * 24 / api_usd_per_million * _MILLION
        return cls(api_usd_per_million, per_day, per_second * 86_400)

    @property
    def reachable(self) -> bool:
        """Whether the server can do that much."""
        return self.per_day <= self.capacity_per_day


@dataclass(frozen=True)
class Results:
    """All that a report shows."""

    model: str
    stack: str
    release: str
    source: str
    started: datetime
    seconds: float
    levels: Sequence[Level]
    hourly_usd: float | None = None
    api_usd_per_million: float | None = None
    p95_limit_ms: float | None = None

    @property
    def generates(self) -> bool:
        return any(level.load.tokens_per_second for level in self.levels)

    @property
    def unit(self) -> str:
        return "tokens" if self.generates else "requests"

    @property
    def best(self) -> Level | None:
        return best(self.levels, self.p95_limit_ms)

    @property
    def break_even(self) -> BreakEven | None:
        if not (self.best and self.hourly_usd and self.api_usd_per_million):
            return None
        return BreakEven.of(self.hourly_usd, self.api_usd_per_million, self.best.load.rate)

    def cost(self, per_second: float | None) -> float | None:
        """Dollars for a million, at this rate."""
        hourly = self.hourly_usd
        return usd_per_million(hourly, per_second) if hourly and per_second else None

    def row(self, level: Level) -> dict[str, str]:
        """A level's cells, by their headings."""
        load = level.load
        cells = {"clients": str(load.concurrency), "requests/s": figure(load.requests_per_second)}
        if self.generates:
            cells["tokens/s"] = figure(load.tokens_per_second)
        cells |= {f"{name} ms": figure(value) for name, value in asdict(load.latency).items()}
        if self.generates:
            first = load.first_token
            cells["TTFT p50 ms"] = figure(first.p50 if first else None)
            cells["TTFT p95 ms"] = figure(first.p95 if first else None)
        cells["batch"] = figure(level.mean_batch_size)
        if self.hourly_usd:
            cells[f"$/M {self.unit}"] = figure(self.cost(load.rate))
        return cells | {"errors": str(load.errors)}

    def findings(self) -> list[str]:
        """The conclusions, the main one first."""
        limit = f" within a p95 of {self.p95_limit_ms:g} ms" if self.p95_limit_ms else ""
        if top := self.best:
            load = top.load
            clients = counted(load.concurrency, "client")
            lines = [
                f"Best{limit}: {figure(load.rate)} {self.unit} a second at {clients}, with a p95 "
                f"of {figure(load.latency.p95)} ms.",
                *self._money(load.rate),
            ]
            if top.busiest not in ("", self.model):
                lines.append(f"Batch sizes are those of {top.busiest}, which computed longest.")
        else:
            lines = [f"No number of clients was served without errors{limit}."]
        if failed := [level.load for level in self.levels if level.load.errors]:
            count = sum(load.errors for load in failed)
            lines.append(f"Failed requests: {count}. The first error: {failed[0].first_error}")
        return lines

    def to_json(self) -> dict[str, Any]:
        even = self.break_even
        return {
            "model": self.model,
            "stack": self.stack,
            "release": self.release,
            "started": self.started.isoformat(timespec="seconds"),
            "hourlyUsd": self.hourly_usd,
            "levels": [self._level_json(level) for level in self.levels],
            "best": self._level_json(self.best) if self.best else None,
            "breakEven": even
            and {
                "unit": self.unit,
                "apiUsdPerMillion": even.api_usd_per_million,
                "perDay": even.per_day,
                "capacityPerDay": even.capacity_per_day,
                "reachable": even.reachable,
            },
        }

    def _money(self, rate: float) -> list[str]:
        if not self.hourly_usd:
            return ["The stack has no price. Give one with --hourly-usd to see costs."]
        lines = [
            f"At {_price(self.hourly_usd)} an hour, that is ${figure(self.cost(rate))} for a "
            f"million {self.unit}, while the server is kept busy."
        ]
        if even := self.break_even:
            api = f"an API at {_price(even.api_usd_per_million)} a million"
            volume = f"{even.per_day:,.0f} {self.unit} a day"
            lines.append(
                f"Running all day, the server costs less than {api} above {volume}, which is "
                f"{figure(100 * even.per_day / even.capacity_per_day)}% of its capacity."
                if even.reachable
                else f"The server never costs less than {api}. That would take {volume}, and it "
                f"can serve only {even.capacity_per_day:,.0f}."
            )
        return lines

    def _level_json(self, level: Level) -> dict[str, Any]:
        load = level.load
        return {
            "concurrency": load.concurrency,
            "requests": load.requests,
            "errors": load.errors,
            "firstError": load.first_error or None,
            "requestsPerSecond": load.requests_per_second,
            "tokensPerSecond": load.tokens_per_second,
            "latencyMs": asdict(load.latency),
            "firstTokenMs": asdict(load.first_token) if load.first_token else None,
            "meanBatchSize": level.mean_batch_size,
            "usdPerMillionRequests": self.cost(load.requests_per_second),
            "usdPerMillionTokens": self.cost(load.tokens_per_second),
        }


def figure(value: float | None) -> str:
    """Three digits, or all before the point."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def _price(usd: float) -> str:
    return f"${usd:,.2f}" if round(usd, 2) == usd else f"${usd:g}"
