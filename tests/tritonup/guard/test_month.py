"""The monthly record and its arithmetic, over a store in memory."""

import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tritonup.guard.support import HOUR, ledger
from tritonup.guard import month_entries, months, notify, policy, records
from tritonup.guard.errors import LedgerError, MonthUsedError
from tritonup.guard.ledger import Allowance, Identity
from tritonup.guard.month_record import MonthRecord
from tritonup.targets.digitalocean import droplet_tags, month_tags
from tritonup_cli.cost_month import month_lines

DAY = 24 * HOUR
ID = "00ab12cd34ef"
JANUARY = (2027 - 1970) * 12
FIRST, FEBRUARY_FIRST = months.start(JANUARY), months.start(JANUARY + 1)


class Store:
    def __init__(self):
        self.sets, self.before_add = defaultdict(set), None

    def texts(self, name):
        return sorted(self.sets[name])

    def add(self, name, text):
        if meanwhile := self.before_add:
            self.before_add = None
            meanwhile()
        assert len(f"{month_tags.PREFIX}{name}:{text}") <= 255
        self.sets[name].add(text)

    def remove(self, name, text):
        self.sets[name].remove(text)


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def record(store):
    return MonthRecord(store, ID)


def rent(record, when, budget=100, *, hourly=1, minimum_usd=0, **limits):
    fresh = ledger(started=when, hourly=hourly, **limits)
    return record.reserve(fresh, budget, when, minimum_usd=minimum_usd)


def standing(record, now, *running):
    spend = record.read(now, running)
    return round(spend.spent_usd, 3), round(spend.reserved_usd, 3)


def test_months_are_those_of_utc():
    assert (FIRST, months.name(JANUARY)) == (1798761600, "January 2027")
    assert (months.of(FIRST - 1), months.of(FIRST)) == (JANUARY - 1, JANUARY)


@pytest.mark.parametrize(
    ("limits", "held"), [({}, 100), ({"budget_usd": 14}, 14), ({"ttl": 3 * HOUR}, 3.033)]
)
def test_the_most_is_reserved_and_the_rest_comes_back(record, limits, held):
    first = rent(record, FIRST, **limits)
    assert standing(record, FIRST, first) == (0, held)
    record.settle(first, FIRST + 2 * HOUR)
    assert standing(record, FIRST + DAY) == (2, 0)
    assert rent(record, FIRST + DAY).allowance == Allowance(ID, 100, JANUARY, 98, 100)


def test_the_guard_ends_a_server_by_its_allowance_alone(record):
    record.settle(rent(record, FIRST), FIRST + 90 * HOUR)
    second = rent(record, start := FIRST + 9 * DAY, budget_usd=14)
    verdict = policy.decide(second, start)
    assert (verdict.cause, verdict.ends) == (policy.MONTH, start + 10 * HOUR - second.margin)
    told = notify.notices(second, verdict, verdict.ends - 60)
    assert "raise `monthlyBudgetUsd`" in told["soon-month"]


def test_a_used_month_is_refused_until_the_next(record):
    record.settle(rent(record, FIRST), FIRST + 100 * HOUR - 120)
    said = r"monthly budget of \$100.00: \$0.03 is left for January 2027.*2027-02-01 00:00 UTC"
    with pytest.raises(MonthUsedError, match=said):
        rent(record, FEBRUARY_FIRST - HOUR)
    assert rent(record, FEBRUARY_FIRST).allowance.usd == 100


def test_a_server_that_crosses_midnight_counts_in_both_months(record):
    running = rent(record, FEBRUARY_FIRST - 30 * HOUR)
    assert policy.decide(running, running.started).ends == FEBRUARY_FIRST + 100 * HOUR - 120
    dearer = replace(running, meter=running.meter.at_rate(2, FEBRUARY_FIRST + 10 * HOUR))
    assert policy.month_ends(dearer, dearer.meter.since) == FEBRUARY_FIRST + 55 * HOUR - 120
    record.settle(dearer, FEBRUARY_FIRST + 15 * HOUR)
    assert standing(record, FEBRUARY_FIRST - 1) == (30, 0)
    assert standing(record, FEBRUARY_FIRST + DAY) == (20, 0)


def test_a_budget_that_covers_every_month_never_ends_a_server(record):
    assert policy.decide(rent(record, FIRST, 745), FIRST).ends is None
    february = rent(MonthRecord(Store(), ID), FEBRUARY_FIRST, 700)
    assert months.of(policy.decide(february, FEBRUARY_FIRST).ends) == JANUARY + 2


@pytest.mark.parametrize(("noticed", "counted"), [(3 * HOUR, 3), (9 * DAY, 14), (70 * DAY, 0)])
def test_without_a_report_all_counts_until_the_server_is_known_to_be_gone(record, noticed, counted):
    rent(record, FIRST, budget_usd=14)
    assert record.read(FIRST + HOUR).left_usd(100) == 86
    record.settle_missing(FIRST + noticed, lambda _: True)
    assert standing(record, FIRST + noticed) == (counted, 0)


def test_a_short_rental_costs_its_minimum_and_a_refused_one_nothing(record):
    record.release(rent(record, FIRST, minimum_usd=0.5), FIRST)
    assert standing(record, FIRST) == (0, 0)
    again = rent(record, FIRST, minimum_usd=0.5)  # In the same second, so the same rental.
    assert standing(record, FIRST) == (0.5, 99.5)
    record.settle(again, FIRST + 60)
    assert standing(record, FIRST + 60) == (0.5, 0)


def test_a_fixed_charge_comes_first_counts_once_and_is_expected_again(record):
    for usd in (6, 6, 8):
        record.charge("door", usd, FIRST + DAY)
    late = rent(record, FEBRUARY_FIRST - HOUR)
    assert late.allowance == Allowance(ID, 100, JANUARY, 92, 92)
    assert policy.decide(late, late.started).ends == FEBRUARY_FIRST + 92 * HOUR - late.margin


def test_of_two_that_reserve_at_once_the_second_makes_do(record, store):
    store.before_add = lambda: rent(record, FIRST + 1, budget_usd=70)
    assert rent(record, FIRST).allowance == Allowance(ID, 100, JANUARY, 30, 30)


def test_a_running_server_that_gets_the_setting_counts_what_it_spent_this_month(record):
    old = ledger(started=FIRST - 5 * DAY, hourly=1)
    capped = record.reserve(old, 100, FIRST + 40 * HOUR)
    assert standing(record, FIRST + 40 * HOUR, capped) == (40, 60)
    assert record.reserve(capped, 100, FIRST + 50 * HOUR) == capped


def test_pruning_keeps_last_month_and_whatever_is_open(record, store):
    record.settle(rent(record, FIRST, budget_usd=5), FIRST + HOUR)
    record.note_work("job", FIRST, rows=1)
    running = rent(record, FIRST + DAY, 800)
    record.prune(FEBRUARY_FIRST)
    assert len(store.texts(ID)) == 4
    record.prune(months.start(JANUARY + 2))
    [kept] = store.texts(ID)
    assert month_entries.parse(kept).started == running.started


def test_cost_shows_the_days_and_what_is_unreported(record):
    record.charge("door", 6, FIRST)
    record.settle(rent(record, FIRST + 22 * HOUR), FIRST + 27 * HOUR)
    record.note_work("job", FIRST + 27 * HOUR, rows=50_000, tokens=9_000_000)
    rent(record, FIRST + 3 * DAY, budget_usd=14)
    *shown, note = month_lines(record.read(FIRST + 3 * DAY + HOUR), 100, [])
    assert shown == [
        "January 2027 (UTC): $12.00 of $100.00 spent, $13.00 reserved, and $75.00 left.",
        "  door           $6.00  for the whole month",
        "  2027-01-01     $2.00",
        "  2027-01-02     $3.00  50,000 rows and 9,000,000 tokens in jobs",
        "  2027-01-04     $1.00",
    ]
    assert "has not reported its end" in note


@given(st.text("holdenv1:t9a-", max_size=30) | st.sampled_from(["new:a:v1:t1", "end:a:v2:t1"]))
def test_an_entry_is_read_or_refused_and_never_skipped(text):
    store = Store()
    store.add(ID, text)
    try:
        assert len(MonthRecord(store, ID).read(FIRST).entries) == 1
    except LedgerError as error:
        assert text in str(error)


def test_the_longest_likely_ledger_fits_a_tag_and_reads_back():
    limits = {"budget_usd": 9000, "ttl": 99 * DAY, "idle_timeout": DAY, "monthly_limit_usd": 50000}
    full = ledger(started=FIRST - 9 * DAY, hourly=35.76, **limits)
    allowance = Allowance("f" * 12, 30000, JANUARY, 29000.01, 29990)
    meter = full.meter.at_rate(71.52, FIRST + DAY)
    full = replace(full, meter=meter, allowance=allowance, leased=True, revision=100)
    tags = droplet_tags.encode(full)
    assert max(map(len, [*tags, droplet_tags.encode_pause(full)])) <= 255
    assert droplet_tags.decode(full.identity, tags) == full


def test_a_ledger_without_the_new_fields_is_written_as_before():
    plain = ledger(budget_usd=14)
    fields = {**records.terms_fields(plain), **records.meter_fields(plain.meter)}
    assert records.write(fields) == (
        "v1:r1:s1800000000:b14000000:p760000:g120:xb14000000:a0:h760000:t1800000000"
    )


class World:
    """Servers that bill by the second, with guards that know only their own ledgers."""

    BUDGET = 60

    def __init__(self, seed):
        self.random, self.record = random.Random(seed), MonthRecord(Store(), ID)
        self.now = FIRST + self.random.randrange(31 * DAY)
        self.running, self.bill, self.refusals = {}, Counter(), 0
        self.door, self.charged = self.random.choice([0, 6]), set()

    def reserve(self, wanted, minimum_usd=0):
        if self.door:
            self.record.charge("door", self.door, self.now)
            self.charged.add(months.of(self.now))
        try:
            return self.record.reserve(wanted, self.BUDGET, self.now, minimum_usd=minimum_usd)
        except MonthUsedError:
            self.refusals += 1
            return None

    def rent(self):
        pick = self.random.choice
        limits = {"budget_usd": pick([None, 1, 14]), "ttl": pick([None, 600, 9 * HOUR])}
        identity = Identity(f"{self.random.getrandbits(64):016x}", "p", "s")
        hourly = pick([0.05, 0.76, 4.41])
        fresh = ledger(started=self.now, hourly=hourly, identity=identity, **limits)
        if reserved := self.reserve(fresh, hourly / 12):
            if self.random.random() < 0.2:
                self.record.release(reserved, self.now)
            else:
                self.running[identity] = (reserved, hourly / 12)

    def change(self):
        """`extend`, or a replacement that bills beside the server."""
        for key, (old, least) in list(self.running.items())[:1]:
            new = replace(old, limits=replace(old.limits, budget_usd=40, ttl=None))
            if self.random.random() < 0.5:
                rate = self.random.choice([0.76, 5.17])
                new = replace(old, meter=old.meter.at_rate(rate, self.now))
            new = old.succeeded_by(new)
            if not policy.decide(new, self.now).due and (reserved := self.reserve(new)):
                self.running[key] = (reserved, least)

    def delete(self):
        for key in list(self.running)[-1:]:
            self.end(key, self.now)

    def end(self, key, reported_until):
        gone, least = self.running.pop(key)
        self.bill[months.of(gone.started)] += max(0, least - gone.meter.spent(self.now))
        if self.random.random() < 0.7:
            self.record.settle(gone, reported_until)

    def tidy(self):
        alive = {month_entries.rental_of(one) for one, _ in self.running.values()}
        self.record.settle_missing(self.now, lambda rental: rental.key not in alive)
        self.record.prune(self.now)

    def wait(self):
        until = self.now + self.random.choice([1, 200, 5 * HOUR, 3 * DAY, 20 * DAY])
        dying = {}
        while self.now < until or dying:
            stops = [months.start(months.of(self.now) + 1), *([until] if self.now < until else [])]
            for key, (one, _) in self.running.items():
                verdict = policy.decide(one, self.now)
                if verdict.due and key not in dying:
                    late = self.random.choice([1, one.margin])
                    dying[key] = (max(self.now, verdict.ends + late), self.now + one.margin)
                stops.append(dying[key][0] if key in dying else verdict.ends or stops[0])
            for one, _ in self.running.values():
                seconds = min(stops) - self.now
                self.bill[months.of(self.now)] += one.meter.hourly_usd * seconds / HOUR
            self.now = min(stops)
            for key in [key for key, (when, _) in dying.items() if when <= self.now]:
                self.end(key, dying.pop(key)[1])

    def step(self):
        self.random.choice([self.rent, self.wait] * 2 + [self.change, self.delete, self.tidy])()
        for month, usd in self.bill.items():
            assert usd + self.door * (month in self.charged) <= self.BUDGET + 1e-4
        spend = self.record.read(self.now)
        assert spend.spent_usd + spend.reserved_usd >= self.bill[spend.month] - 1e-4


@pytest.mark.parametrize("worlds", [8, pytest.param(300, marks=pytest.mark.exhaustive)])
def test_no_sequence_of_events_spends_more_than_the_budget_or_counts_less_than_the_bill(worlds):
    refusals, fullest = 0, 0
    for seed in range(worlds):
        world = World(seed)
        for _ in range(40):
            world.step()
        refusals, fullest = refusals + world.refusals, max([fullest, *world.bill.values()])
    assert refusals and fullest > World.BUDGET - 1
