"""An AWS account: its credentials, quota, price and the stack's limits."""

import time
from dataclasses import replace
from functools import cached_property

from tritonup.errors import DeployError
from tritonup.guard import words
from tritonup.guard.ledger import Identity, new_id
from tritonup.guard.month_spend import MonthSpend
from tritonup.ops.checkup import Checkup, Doubt, limits_line
from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack
from tritonup.targets.sagemaker import quotas
from tritonup.targets.sagemaker.account import Account, explained
from tritonup.targets.sagemaker.guard.endpoints import SageMakerApi
from tritonup.targets.sagemaker.guard.month_store import ParameterStore
from tritonup.targets.sagemaker.prices import Price, instance_price
from tritonup.targets.sagemaker.rollout import EndpointOrder
from tritonup.targets.sagemaker.settings import SageMakerSettings


def check_endpoint(checkup: Checkup, stack: Stack, settings: SageMakerSettings) -> None:
    account = _Account(GuardedStack(stack), settings)
    if checkup.check("Credentials", account.credentials):
        checkup.check("Quota", account.quota)
        if checkup.check("Price", account.price):
            checkup.check("Limits", account.limits)
        if settings.monthly_budget_usd is not None:
            checkup.check("Monthly record", account.monthly_record)


class _Account:
    def __init__(self, stack: GuardedStack, settings: SageMakerSettings) -> None:
        self._stack, self._settings = stack, settings

    @cached_property
    def _aws(self) -> Account:
        region = self._settings.region or self._stack.config("aws:region")
        return Account.find(region, self._stack.config("aws:profile"))

    @cached_property
    def _price(self) -> Price:
        return instance_price(self._aws, self._settings)

    def credentials(self) -> str:
        with explained("list the endpoints"):
            self._aws.client("sagemaker").list_endpoints(MaxResults=1)
        return f"the account {self._aws.id} may use SageMaker in {self._aws.region}"

    def quota(self) -> str:
        settings, kind = self._settings, self._settings.instance_type
        try:  # `check_quota` would let a list that it cannot read pass.
            with explained("read the quotas"):
                listing = self._aws.client("service-quotas")
                listing.list_service_quotas(ServiceCode="sagemaker", MaxResults=1)
        except DeployError as error:
            request = quotas.how_to_request(self._aws, kind, 2 * settings.most_replicas)
            raise Doubt(f"{error} {request}") from None
        counts = {"replicas": settings.replicas, "most_replicas": settings.most_replicas}
        if warnings := quotas.check_quota(self._aws, kind, running=0, **counts):
            raise Doubt(" ".join(warnings))
        return f"no quota that AWS lists prevents {settings.most_replicas} of {kind}, or an update"

    def price(self) -> str:
        rate = words.rate(self._price.hourly_usd)
        return f"{self._settings.instance_type} costs {rate}, from {self._price.source}"

    def monthly_record(self) -> str:
        store = ParameterStore(SageMakerApi(self._aws.session), self._settings.month_region)
        store.require_access()
        return f"it may be kept in Parameter Store in {store.region}"

    def limits(self) -> str:
        identity = Identity(new_id(), self._stack.stack.project.name, self._stack.name)
        order = EndpointOrder(identity, self._settings, self._price.hourly_usd)
        ledger, now = order.plan(None, new_config=True).ledger, time.time()
        if budget_usd := self._settings.monthly_budget_usd:  # As in a month without spend.
            ledger = replace(
                ledger, allowance=MonthSpend([], now).allowance(ledger, "", budget_usd)
            )
        return limits_line(ledger, now)
