"""The `awake` setting: the hours of the week in which the GPU stays, used or not."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo, available_timezones

from tritonup.errors import suggest

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_GROUPS = {"weekdays": range(5), "weekends": range(5, 7), "daily": range(7)}
_EXAMPLE = "such as `weekdays 8-18 Europe/Berlin` or `Mon,Wed-Fri 08:30-17:00 UTC`"
_TO = r"\s*(?:[-\N{EN DASH}]|\bto\b)\s*"
_CLOCK = r"([0-9]{1,2})(?::([0-9]{2}))?\s*(am|pm)?"
_PERIOD = re.compile(rf"(\D*?)[\s,]*{_CLOCK}{_TO}{_CLOCK}[\s,]*", re.I)
_LONGEST = 400
_DAY = 24 * 60


@dataclass(frozen=True)
class Period:
    days: frozenset[int]
    """On which it starts. Monday is 0."""
    start: int
    """Minutes after midnight by the wall clock, as is `end`, which may lie in the next day."""
    end: int


@dataclass(frozen=True)
class AwakeHours:
    periods: tuple[Period, ...]
    zone: str

    @classmethod
    def parse(cls, text: str) -> "AwakeHours":
        """Periods between semicolons, and then the time zone. Raises `ValueError`."""
        if len(text) > _LONGEST:
            raise ValueError(f"may have at most {_LONGEST} characters")
        periods, _, zone = " ".join(text.split()).rpartition(" ")
        if not periods or not zone[0].isalpha() or zone.lower() in ("am", "pm"):
            raise ValueError(f"must give days, hours and a time zone, {_EXAMPLE}")
        return cls(tuple(map(_period, periods.strip(" ;").split(";"))), _zone(zone))

    def end_of_period(self, now: float) -> float | None:
        """When the present period ends, or `None` outside the hours."""
        zone = ZoneInfo(self.zone)
        today = datetime.fromtimestamp(now, zone).date()

        def at(day: date, minutes: int) -> float:
            return (datetime.combine(day, time(), zone) + timedelta(minutes=minutes)).timestamp()

        ends = [
            at(day, period.end)
            for day in (today - timedelta(days=1), today)
            for period in self.periods
            if day.weekday() in period.days and at(day, period.start) <= now < at(day, period.end)
        ]
        return max(ends, default=None)

    @property
    def hours_a_week(self) -> float:
        minutes = {
            (day * _DAY + minute) % (7 * _DAY)
            for period in self.periods
            for day in period.days
            for minute in range(period.start, period.end)
        }
        return len(minutes) / 60


def _period(text: str) -> Period:
    if not (match := _PERIOD.fullmatch(text.strip())):
        raise ValueError(f"`{text.strip()}` is not days and hours, {_EXAMPLE}")
    start, end = _minutes(*match.group(2, 3, 4)), _minutes(*match.group(5, 6, 7))
    plain = all(match[n] or match[n - 1] for n in (4, 7))
    if start in (end, _DAY) or bool(match[4]) != bool(match[7]) or (end < start and not plain):
        raise ValueError(
            f"the hours in `{text.strip()}` are unclear. Write 9-17 for a day, "
            "22:00-06:00 for a night, or 0-24 for all day"
        )
    return Period(_days(match[1]), start, end if end > start else end + _DAY)


def _minutes(hours: str, minutes: str | None, half: str | None) -> int:
    hour, minute = int(hours), int(minutes or 0)
    if minute > 59 or hour * 60 + minute > _DAY or (half and not 1 <= hour <= 12):
        raise ValueError(f"`{hours}:{minute:02}{half or ''}` is not a time of day")
    return (hour % 12 + 12 * (half.lower() == "pm") if half else hour) * 60 + minute


def _days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for word in re.split(r"[\s,]+", re.sub(_TO, "-", text.lower().strip(" ,")) or "daily"):
        if word in _GROUPS:
            days.update(_GROUPS[word])
        else:
            first, _, last = word.partition("-")
            start = _day(first)
            days.update((start + n) % 7 for n in range((_day(last or first) - start) % 7 + 1))
    return frozenset(days)


def _day(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise ValueError(f"`{word}` is not a day. Write Mon to Sun, weekdays, weekends or daily")


def _zone(name: str) -> str:
    """Not abbreviations such as EST, which would be an hour out for half of the year."""
    zones = {one.lower(): one for one in available_timezones() if "/" in one or one == "UTC"}
    if name.lower() not in zones:
        raise ValueError(
            f"`{name}` is not a time zone such as America/New_York or UTC."
            f"{suggest(name, zones.values())}"
        )
    return zones[name.lower()]
