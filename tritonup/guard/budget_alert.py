"""Read the plain text that AWS Budgets publishes to SNS."""

import re
from dataclasses import dataclass

_AMOUNT = re.compile(r"\$?([0-9][0-9,]{0,20}(?:\.[0-9]{1,20})?)")


@dataclass(frozen=True)
class BudgetAlert:
    name: str
    budgeted_usd: float
    actual_usd: float


def parse(message: str) -> BudgetAlert | None:
    """`None` for a forecast, for a budget of something else than cost, and for any other text."""
    lines = (line.partition(":") for line in message.splitlines())
    fields = {key.strip(): value.strip() for key, _, value in lines}
    budgeted = _AMOUNT.fullmatch(fields.get("Budgeted Amount", ""))
    actual = _AMOUNT.fullmatch(fields.get("ACTUAL Amount", ""))
    kind = (fields.get("Budget Type", "").lower(), fields.get("Alert Type"))
    if kind != ("cost", "ACTUAL") or not (budgeted and actual and fields.get("Budget Name")):
        return None
    return BudgetAlert(
        fields["Budget Name"],
        float(budgeted[1].replace(",", "")),
        float(actual[1].replace(",", "")),
    )
