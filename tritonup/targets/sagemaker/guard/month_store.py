"""Stacks' monthly records, in the free tier of Systems Manager's Parameter Store.

A text is the last part of a parameter's name, so a caller who may only put can erase nothing.
They are all in one region, where a stack finds its record again after a move to another.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tritonup.guard.errors import GuardError
from tritonup.guard.ledger import Allowance, Ledger
from tritonup.guard.month_entries import END
from tritonup.guard.month_record import MonthRecord
from tritonup.targets.sagemaker.guard import endpoint_tags
from tritonup.targets.sagemaker.guard.endpoints import AwsError, Endpoint, SageMakerApi

_ROOT = "/tritonup"
_HOMES = {"cn-": "cn-north-1", "us-gov-": "us-gov-west-1"}
_PAGE = 10
_REMEDIES = {
    "AccessDeniedException": "Add the statement MonthlyBudget of `tritonup docs sagemaker-iam` to "
    "your policy. If your organisation has closed that region, set `monthRegion` to another.",
    "ParameterLimitExceeded": "Delete parameters that you no longer need there.",
}


def usual_home(region: str) -> str:
    """Where the records of a stack in `region` are, unless `monthRegion` says otherwise."""
    return next((home for start, home in _HOMES.items() if region.startswith(start)), "us-east-1")


def endings_pattern(month_id: str, deployment_id: str) -> str:
    """The end of the ARNs that say what this deployment's endpoints cost."""
    return "parameter" + _parameter(month_id, f"{END}:{deployment_id}:*")


class ParameterStore:
    """A `MonthStore`. `aws` may be for any region of the account."""

    def __init__(self, aws: SageMakerApi, home: str | None = None) -> None:
        self.region = home or usual_home(aws.region)
        self.aws = aws.in_region(self.region)

    def texts(self, name: str) -> list[str]:
        with self._explained():
            found = self.aws.listing(
                "ssm", "get_parameters_by_path", "Parameters", _PAGE, Path=f"{_ROOT}/{name}"
            )
        return [one["Name"].rpartition("/")[2].replace("_", ":") for one in found]

    def add(self, name: str, text: str) -> None:
        with self._explained(fine="ParameterAlreadyExists"):
            self._put(name, text)

    def remove(self, name: str, text: str) -> None:
        with self._explained(fine="ParameterNotFound"):
            self.aws.call("ssm", "delete_parameter", Name=_parameter(name, text))

    def require_access(self) -> None:
        """Raise unless each of the three calls is allowed. It changes nothing."""
        self.texts("probe")
        # AWS judges the caller before the value.
        with self._explained(fine="ParameterPatternMismatchException"):
            self._put("probe", "probe", AllowedPattern="^nothing$")
        self.remove("probe", "absent")

    def _put(self, name: str, text: str, **more: str) -> None:
        # An account's default tier may be one that bills.
        kind = {"Type": "String", "Tier": "Standard", **more}
        self.aws.call("ssm", "put_parameter", Name=_parameter(name, text), Value=text, **kind)

    @contextmanager
    def _explained(self, *, fine: str | None = None) -> Iterator[None]:
        try:
            yield
        except AwsError as error:
            if error.code != fine:
                raise GuardError(
                    "`monthlyBudgetUsd` keeps its record in Parameter Store, which failed. "
                    f"{str(error).rstrip('.')}. {_REMEDIES.get(error.code, 'Try again.')}"
                ) from None


def record_of(aws: SageMakerApi, tags: endpoint_tags.Tags, allowance: Allowance) -> MonthRecord:
    return MonthRecord(
        ParameterStore(aws, tags.get(endpoint_tags.MONTH_REGION)), allowance.month_id
    )


def write_limits(aws: SageMakerApi, endpoint: Endpoint, ledger: Ledger) -> None:
    """Put the ledger's limits into the tags, once the month holds all that they allow."""
    if allowance := ledger.allowance:
        now, record = aws.now(), record_of(aws, endpoint.tags, allowance)
        ledger = record.reserve(endpoint.metered(ledger, now), allowance.budget_usd, now)
    aws.tag(endpoint, {endpoint_tags.LIMITS: endpoint_tags.encode(ledger)[endpoint_tags.LIMITS]})


def settle(aws: SageMakerApi, endpoint: Endpoint, when: float) -> None:
    """Store what the endpoint cost until `when`. A failure must not pass for one to delete it."""
    try:
        if (ledger := endpoint.ledger) and ledger.allowance:
            record = record_of(aws, endpoint.tags, ledger.allowance)
            record.settle(endpoint.metered(ledger, when), when)
    except GuardError as error:
        print(
            f"Warning: the end of {endpoint.name} was not recorded, so a monthly budget counts it "
            f"as running until the next `pulumi up` or `pulumi destroy`. {error}",
            file=sys.stderr,
        )


def _parameter(name: str, text: str) -> str:
    return f"{_ROOT}/{name}/{text.replace(':', '_')}"
