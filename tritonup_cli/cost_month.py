"""The part of `tritonup cost` that shows `monthlyBudgetUsd`, with or without a server."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tritonup.errors import TritonupError
from tritonup.guard import month_entries, month_id, months, words
from tritonup.guard.ledger import Ledger
from tritonup.guard.month_record import MonthRecord
from tritonup.guard.month_spend import Day, MonthSpend
from tritonup.guard.servers import CloudAccount, Observation
from tritonup.settings.values import parse_usd
from tritonup.stack.guarded import GuardedStack


def add_month(
    content: dict[str, Any],
    lines: list[str],
    stack: GuardedStack | None,
    accounts: Sequence[CloudAccount],
    seen: Observation | None,
) -> None:
    """Add nothing where no month is kept. Without `stack`, only the server `seen` tells."""
    running = [replace(seen.stored, meter=seen.ledger.meter)] if seen else []
    allowance = running[0].allowance if running else None
    budget = allowance.budget_usd if allowance else None
    try:
        with suppress(ValueError):  # `check` says what is wrong with the setting.
            budget = budget or (parse_usd(stack.config("monthlyBudgetUsd")) if stack else None)
        for account in accounts if budget else ():
            if not (store := account.month_store()):
                continue
            record = MonthRecord(store, allowance.month_id) if allowance else None
            record = record or (month_id.record_of(stack, store) if stack else None)
            if record and budget:
                spend = record.read(account.now(), running)
                content["month"] = _as_json(spend, budget)
                lines += ["", *month_lines(spend, budget, running)]
                return
    except TritonupError as error:
        problem = f"The month's spend could not be read. {error}"
        content["problems"] = [*content.get("problems", ()), problem]
        lines.append(problem)


def month_lines(spend: MonthSpend, budget_usd: float, running: Sequence[Ledger]) -> list[str]:
    reserved = f", {words.usd(spend.reserved_usd)} reserved" if spend.reserved_usd >= 0.005 else ""
    rest = f"{reserved}, and {words.usd(left := spend.left_usd(budget_usd))} left."
    if running and reserved and left < 0.015:  # "$0.00 left" would read as the end of the month.
        rest = f". The running server may spend the other {words.usd(spend.reserved_usd)}."
    spent = f"{words.usd(spend.spent_usd)} of {words.usd(budget_usd)} spent"
    lines = [f"{months.name(spend.month)} (UTC): {spent}{rest}"]
    lines += [
        f"  {name:<10} {words.usd(usd):>9}  for the whole month"
        for name, usd in spend.charges.items()
    ]
    lines += [
        f"  {_date(day):<10} {words.usd(day.spent_usd):>9}{_work(day)}" for day in spend.days()
    ]
    alive = set(map(month_entries.rental_of, running))
    if any(rental.open_holds and key not in alive for key, rental in spend.rentals.items()):
        lines.append(
            "A server has not reported its end, so all that was reserved for it counts. The next "
            "`pulumi up` or `pulumi destroy` gives back what it cannot have spent by then."
        )
    return lines


def _date(day: Day) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(day.start))


def _work(day: Day) -> str:
    tokens = f" and {day.tokens:,} tokens" if day.tokens else ""
    return f"  {day.rows:,} rows{tokens} in jobs" if day.rows else ""


def _as_json(spend: MonthSpend, budget_usd: float) -> dict[str, Any]:
    return {
        "month": time.strftime("%Y-%m", time.gmtime(spend.now)),
        "budgetUsd": budget_usd,
        "spentUsd": round(spend.spent_usd, 4),
        "reservedUsd": round(spend.reserved_usd, 4),
        "leftUsd": round(spend.left_usd(budget_usd), 4),
        "fixedUsd": spend.charges,
        "days": [
            {
                "date": _date(day),
                "spentUsd": round(day.spent_usd, 4),
                "rows": day.rows,
                "tokens": day.tokens,
            }
            for day in spend.days()
        ],
    }
