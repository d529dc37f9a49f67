"""What a stack has spent and reserved in a month, worked out from its record. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tritonup.guard import month_entries, months
from tritonup.guard.ledger import HOUR, Allowance, Ledger
from tritonup.guard.month_entries import CHARGE, END, HOLD, VOID, WORK, Entry

_DAY = 24 * HOUR


class Rental:
    """The entries of one ledger."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries, self.key = entries, entries[0].rental
        void = {one.revision for one in entries if one.kind == VOID}
        ends = [one for one in entries if one.kind == END]
        self._holds = [one for one in entries if one.kind == HOLD and one.revision not in void]
        self._readings = [*self._holds, *ends]
        ended = max((one.revision for one in ends), default=0)
        self.open_holds = [one for one in self._holds if one.revision > ended]
        self.last_closed = max([ended, *void])
        """A hold counts only with a higher revision than this."""

    def spent(self, start: float, end: float) -> float:
        """Between two times, as far as the entries go."""
        known = self._spent_by(end) - self._spent_by(start)
        dearest = max(self._holds, key=lambda one: one.least_usd, default=None)
        if dearest and start <= dearest.when < end:
            known += max(0, dearest.least_usd - self._spent_by(math.inf))
        return known

    def counted(self, month: int) -> float:
        """What it has spent in the month, or while it is open, the most that it can."""
        held = (
            one.month_usd if months.of(one.when) == month else one.later_usd
            for one in self.open_holds
            if months.of(one.when) <= month
        )
        return max([self.spent(months.start(month), months.start(month + 1)), *held])

    def presumed_endings(self, now: float) -> list[Entry]:
        """For a server that left no report: it ran until `now`, or for as long as it could."""
        return [_presumed_ending(one, math.ceil(now)) for one in self.open_holds]

    def _spent_by(self, when: float) -> float:
        points = [(self.key[1], 0.0)]
        for one in self._readings:
            points.append((max(self.key[1], one.when), one.spent_usd))
            if (first := months.start(months.of(one.when))) > self.key[1]:
                points.append((first, one.earlier_usd))
        total = 0.0
        for (before, _), (after, spent) in pairwise(sorted(points)):
            if when <= before:
                break
            share = 1 if when >= after else (when - before) / (after - before)
            total += max(0, spent - total) * share
        return total


@dataclass(frozen=True)
class Day:
    start: int
    spent_usd: float
    rows: int
    tokens: int


class MonthSpend:
    """The month of `now`. Give it the ledgers of the servers that are known to be `running`."""

    def __init__(
        self, entries: Iterable[Entry], now: float, running: Iterable[Ledger] = ()
    ) -> None:
        self.entries, self.now, self.month = list(entries), now, months.of(now)
        self._start, self._end = months.start(self.month), months.start(self.month + 1)
        grouped = defaultdict(list)
        for entry in self.entries:
            if entry.kind in (HOLD, VOID, END):
                grouped[entry.rental].append(entry)
        self.rentals = {key: Rental(entries) for key, entries in grouped.items()}
        readings = {month_entries.rental_of(one): month_entries.ending(one, now) for one in running}
        self._until_now = []
        for key, rental in self.rentals.items():
            latest = [readings[key]] if key in readings else rental.presumed_endings(now)
            self._until_now.append(Rental([*rental.entries, *latest]))

    @property
    def charges(self) -> dict[str, float]:
        """The fixed charges by name. Of two with one name, the higher counts."""
        ordered = sorted(self._this_month(CHARGE), key=lambda one: one.spent_usd)
        return {one.name: one.spent_usd for one in ordered}

    @property
    def spent_usd(self) -> float:
        """With the fixed charges. A server whose end is not known is taken to have run so far."""
        return sum(self.charges.values()) + self._rented(self._start, self._end)

    @property
    def reserved_usd(self) -> float:
        """What open rentals may spend on top of that."""
        return max(0, self._counted(self.month) - self.spent_usd)

    def left_usd(self, budget_usd: float) -> float:
        """What is neither spent nor reserved."""
        return max(0, budget_usd - self.spent_usd - self.reserved_usd)

    def allowance(self, ledger: Ledger, month_id: str, budget_usd: float) -> Allowance:
        """All that the other rentals and the fixed charges leave, in this month and later ones."""
        this, later = (
            _cents_down(budget_usd - self._counted(month, but=month_entries.rental_of(ledger)))
            for month in (self.month, self.month + 1)
        )
        return Allowance(month_id, _cents_down(budget_usd), self.month, this, later)

    def days(self) -> list[Day]:
        """Those on which something was rented or done."""
        work, found = self._this_month(WORK), []
        for start in range(self._start, self._end, _DAY):
            jobs = [one for one in work if start <= one.when < start + _DAY]
            rows, tokens = sum(one.rows for one in jobs), sum(one.tokens for one in jobs)
            if (spent := self._rented(start, start + _DAY)) > 1e-9 or jobs:
                found.append(Day(start, spent, rows, tokens))
        return found

    def outdated(self) -> list[Entry]:
        """The entries that say nothing of this month or the last."""
        cutoff = months.start(self.month - 1)
        needed = {
            key
            for key, rental in self.rentals.items()
            if rental.open_holds or any(one.when >= cutoff for one in rental.entries)
        }
        old = [one for one in self.entries if one.when < cutoff and one.rental not in needed]
        # A hold that outlived its end would be open again.
        return sorted(old, key=lambda one: one.kind != HOLD)

    def _this_month(self, kind: str) -> list[Entry]:
        return [e for e in self.entries if e.kind == kind and self._start <= e.when < self._end]

    def _rented(self, start: int, end: int) -> float:
        return sum(rental.spent(start, end) for rental in self._until_now)

    def _counted(self, month: int, but: tuple[str, int] | None = None) -> float:
        """The fixed charges are taken to come again in later months."""
        rented = (rental.counted(month) for key, rental in self.rentals.items() if key != but)
        return sum(self.charges.values()) + sum(rented)


def _presumed_ending(hold: Entry, now: int) -> Entry:
    """The spend is that of the peak rate, and the lifetime that of the present rate."""
    when, earlier, spent, cap = hold.when, hold.earlier_usd, hold.spent_usd, hold.month_usd
    surely_earlier, surely_spent = earlier, spent
    while True:
        turn = months.start(months.of(when) + 1)
        seconds = max(0, min(now, turn) - when)
        room = min(cap, (hold.total_usd or math.inf) - surely_earlier)
        spent = max(spent, min(earlier + room, spent + hold.peak_hourly_usd * seconds / HOUR))
        left = max(0, surely_earlier + room - surely_spent)
        if hold.hourly_usd * seconds / HOUR > left:
            when = min(turn - 1, when + math.ceil(left / hold.hourly_usd * HOUR))
            break
        if now < turn:
            when += seconds
            break
        surely_earlier = surely_spent = surely_spent + hold.hourly_usd * seconds / HOUR
        when, earlier, cap = turn, spent, hold.later_usd
    return Entry(END, hold.name, when, hold.started, hold.revision, spent, earlier)


def _cents_down(usd: float) -> float:
    return max(0, math.floor(round(usd * 100, 4))) / 100
