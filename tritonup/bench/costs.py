"""What a measured rate costs, and from what volume it beats paying an API."""

from dataclasses import dataclass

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
