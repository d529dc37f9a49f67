"""A stack's monthly record in its cloud: reserve before renting, and settle afterwards."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from tritonup.guard import month_entries, months, policy, words
from tritonup.guard.errors import GuardError, MonthUsedError
from tritonup.guard.ledger import Ledger
from tritonup.guard.month_entries import CHARGE, VOID, WORK, Entry
from tritonup.guard.month_spend import MonthSpend, Rental


class MonthStore(Protocol):
    """Named sets of short texts, which are free and outlive `destroy`. It raises `GuardError`.

    Names and texts have only lower-case letters, digits, `-` and, in texts, `:`.
    """

    def texts(self, name: str) -> Iterable[str]: ...

    def add(self, name: str, text: str) -> None:
        """It succeeds if the text is there already."""

    def remove(self, name: str, text: str) -> None: ...


class MonthRecord:
    """Times are by the cloud's clock. Only `prune` removes anything."""

    def __init__(self, store: MonthStore, month_id: str) -> None:
        self._store, self.id = store, month_id

    def read(self, now: float, running: Iterable[Ledger] = ()) -> MonthSpend:
        return MonthSpend(map(month_entries.parse, self._store.texts(self.id)), now, running)

    def allow(self, ledger: Ledger, budget_usd: float, spend: MonthSpend) -> Ledger:
        """`ledger` with what is left of the month as its allowance. It stores nothing."""
        return replace(ledger, allowance=spend.allowance(ledger, self.id, budget_usd))

    def reserve(
        self,
        ledger: Ledger,
        budget_usd: float,
        now: float,
        *,
        minimum_usd: float = 0,
        room_usd: float = 0,
    ) -> Ledger:
        """Hold the most that `ledger` can spend, and return the ledger to put on its server.

        Call it before a server is created, and before its limits or its rate change.
        `minimum_usd` is the least that a new server is billed. Raises `MonthUsedError` unless that
        much is left, and `room_usd` too.
        """
        spend, room_usd = self.read(now), max(room_usd, minimum_usd)
        allowed = self.allow(ledger, budget_usd, spend)
        require_room(allowed, now, room_usd)
        own = spend.rentals.get(month_entries.rental_of(ledger))
        held = {one.revision for one in own.open_holds} if own else set()
        if allowed == ledger and ledger.revision in held and not minimum_usd:
            return ledger
        # A revision of its own, so that giving this hold back gives back no other.
        taken = max([own.last_closed, *held]) if own else 0
        allowed = replace(allowed, revision=max(ledger.revision, taken + 1))
        self._add(month_entries.hold(allowed, now, minimum_usd))
        # Of two who reserve at once, at least one sees the other here, and makes do with the rest.
        first, second = allowed.allowance, self.read(now).allowance(allowed, self.id, budget_usd)
        assert first
        usd, later = min(first.usd, second.usd), min(first.later_usd, second.later_usd)
        allowed = replace(allowed, allowance=replace(first, usd=usd, later_usd=later))
        try:
            require_room(allowed, now, room_usd)
        except MonthUsedError:
            self.release(allowed, now)
            raise
        return allowed

    def release(self, reserved: Ledger, now: float) -> None:
        """Undo the `reserve` that returned this ledger, which is certain to be on no server."""
        name, started = month_entries.rental_of(reserved)
        self._add(Entry(VOID, name, int(now), started, reserved.revision))

    def settle(self, ledger: Ledger, when: float) -> None:
        """Store what a rental cost, whose last server is gone by `when`. It needs no reading."""
        self._add(month_entries.ending(ledger, when))

    def settle_missing(
        self, now: float, is_gone: Callable[[Rental], bool], *, store: bool = True
    ) -> MonthSpend:
        """Close the rentals whose servers went without a report, and return the month.

        Each counts as if it had run until `now`, or until its hold was used up. `is_gone` must be
        sure: a rental that somebody is just creating has no server yet either.
        """
        spend = self.read(now)
        gone = [one for one in spend.rentals.values() if one.open_holds and is_gone(one)]
        endings = [ending for one in gone for ending in one.presumed_endings(now)]
        for ending in endings if store else ():
            self._add(ending)
        return MonthSpend([*spend.entries, *endings], now)

    def charge(self, name: str, usd: float, now: float) -> None:
        """Deduct a fixed amount from the month of `now`. Repeating it deducts nothing more."""
        self._add(Entry(CHARGE, name, months.start(months.of(now)), spent_usd=usd))

    def note_work(self, job: str, now: float, *, rows: int, tokens: int = 0) -> None:
        """Store what a job did, for `cost` to show. Each call adds to the day's counts."""
        self._add(Entry(WORK, job, int(now), rows=rows, tokens=tokens))

    def prune(self, now: float) -> None:
        """Remove what is older than last month, if the credentials allow."""
        with suppress(GuardError):
            texts = {month_entries.parse(text): text for text in self._store.texts(self.id)}
            for entry in MonthSpend(texts, now).outdated():
                self._store.remove(self.id, texts[entry])

    def _add(self, entry: Entry) -> None:
        if not re.fullmatch(month_entries.NAME_PATTERN, entry.name):
            raise ValueError(f"{entry.name!r} does not match {month_entries.NAME_PATTERN}")
        self._store.add(self.id, str(entry))


def require_room(ledger: Ledger, now: float, room_usd: float = 0) -> None:
    """Raise `MonthUsedError` if the ledger's allowance is used up, or has less than `room_usd`."""
    if not (allowance := ledger.allowance):
        return
    month, ends = months.of(now), policy.month_ends(ledger, now)
    left = allowance.usd_in(month) - ledger.meter.spent(now) + ledger.meter.spent_before(month)
    if round(left, 6) >= room_usd and (ends is None or ends > now):
        return
    needed = max(room_usd, ledger.reserve_usd)
    short = f", and a server needs over {words.usd(needed)}" if left >= 0.005 else ""
    raise MonthUsedError(
        f"The stack has used its monthly budget of {words.usd(allowance.budget_usd)}: "
        f"{words.usd(max(0, left))} is left for {months.name(month)}{short}. Raise "
        f"`monthlyBudgetUsd`, or wait until {words.moment(months.start(month + 1))}. "
        "`tritonup cost` shows the month by day."
    )
