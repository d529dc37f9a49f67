"""The account's bill for the month, which the deployer may read from a deployment's Budget."""

from dataclasses import dataclass

from botocore.exceptions import BotoCoreError, ClientError

from tritonup.aws import error_code
from tritonup.targets.sagemaker.account import Account, advice
from tritonup.targets.sagemaker.guard.endpoints import budget_name

_UNCHECKED = "`monthlyLimitUsd` could not be checked against the account's bill."


@dataclass(frozen=True)
class Month:
    usd: float | None = None
    doubt: str = ""
    """Why there is no figure, as a warning for the user."""


NO_BUDGET = Month(
    doubt="`monthlyLimitUsd` is not checked yet. The account's bill comes from an AWS Budget, "
    "which `pulumi up` creates and reads before it rents the endpoint."
)


def month_so_far(account: Account, deployment_id: str) -> Month:
    """Never raises."""
    try:
        budget = account.client("budgets").describe_budget(
            AccountId=account.id, BudgetName=budget_name(deployment_id)
        )["Budget"]
    except (BotoCoreError, ClientError) as error:
        if isinstance(error, ClientError) and error_code(error) == "NotFoundException":
            return NO_BUDGET
        return Month(doubt=f"{_UNCHECKED} {advice(error)}")
    # A Budget that AWS has not yet worked out may say zero, so zero proves nothing.
    if usd := float(budget.get("CalculatedSpend", {}).get("ActualSpend", {}).get("Amount", 0)):
        return Month(usd)
    return Month(
        doubt=f"{_UNCHECKED} The deployment's Budget shows no spend so far, and AWS can take half "
        "a day to fill a new one. The guard deletes the endpoint once the Budget reaches the limit."
    )
