"""What the program says and refuses before the endpoint is touched, in a preview too."""

from collections.abc import Callable
from typing import TypeVar

import pulumi

from infra.deployment import identity_of, run_errors
from infra.month import month_record
from tritonup.guard import leases
from tritonup.guard.ledger import new_id
from tritonup.guard.plan import Plan, expires_at
from tritonup.targets.sagemaker.account import Account
from tritonup.targets.sagemaker.endpoint import NamedEndpoint
from tritonup.targets.sagemaker.guard.endpoints import Endpoint, SageMakerApi
from tritonup.targets.sagemaker.guard.month_store import ParameterStore
from tritonup.targets.sagemaker.month import Month
from tritonup.targets.sagemaker.month_budget import Share
from tritonup.targets.sagemaker.prices import instance_price
from tritonup.targets.sagemaker.quotas import check_quota
from tritonup.targets.sagemaker.rollout import EndpointOrder, staying_ledger
from tritonup.targets.sagemaker.settings import SageMakerSettings

_T = TypeVar("_T")


class Preview:
    """Each method hands back the output that it took, so that what uses it waits for the check."""

    def __init__(self, account: Account, settings: SageMakerSettings) -> None:
        self._account, self._settings = account, settings
        self.price = instance_price(account, settings)
        self._endpoint: NamedEndpoint | None = None
        self._live: Endpoint | None = None
        self._month = Month()
        self._share: Share | None = None
        self._aws = SageMakerApi(account.session)
        self.job = leases.job_in_environment()
        self.month: tuple[str, str] | None = None
        """The id and the region of the stack's monthly record."""
        if settings.monthly_budget_usd is not None:
            store = ParameterStore(self._aws, settings.month_region)
            store.require_access()
            self.month = month_record(store).id, store.region

    @property
    def month_id(self) -> str | None:
        return self.month[0] if self.month else None

    def affordable(
        self, deployment_id: pulumi.Output[str], name: pulumi.Output[str], about: pulumi.Resource
    ) -> pulumi.Output[str]:
        """`name`, if the limits and the account's quota allow the deployment."""

        def check(known: list[str] | None) -> None:
            if known:
                self._endpoint = NamedEndpoint(self._account, *known)
                self._live = self._endpoint.observe()
            self._month = self._order().month(self._account)
            if budget := self._order().budget(self._aws):
                self._share = budget.foreseen(staying_ledger(self._live), self._aws.now())
            self._plan(new_config=False)
            # An update that follows reads the bill again, once its Budget exists.
            if self._month.doubt and pulumi.runtime.is_dry_run():
                pulumi.log.warn(self._month.doubt, about)
            for warning in self._quota_warnings():
                pulumi.log.warn(warning, about)

        return _then(pulumi.Output.all(name, deployment_id), check, name)

    def announced(self, config: pulumi.Output[str], about: pulumi.Resource) -> pulumi.Output[str]:
        """`config`, once the user has been told what running it costs."""

        def announce(known: str | None) -> None:
            new = self._live is None or self._live.config_name != known
            kind, price = self._settings.instance_type, self.price
            each = f"{kind} in {self._account.region}: ${price.hourly_usd:.3f} an hour each"
            lines = self._plan(new_config=new).lines
            pulumi.log.info("\n".join([f"{each}, from {price.source}.", *lines]), about)

        return _then(config, announce, config)

    def expiry(self, proved: pulumi.Output[str]) -> pulumi.Output[str | None]:
        """From the endpoint's own tags, so that it shows what `tritonup extend` did."""

        @run_errors()
        def read(_: str) -> str | None:
            live = self._endpoint.observe() if self._endpoint else None
            return expires_at(live.ledger) if live and live.ledger else None

        return proved.apply(read)

    def _plan(self, *, new_config: bool) -> Plan[dict[str, str]]:
        now = (self._endpoint.aws if self._endpoint else self._aws).now()
        return self._order().plan(
            self._live, new_config=new_config, now=now, month_usd=self._month.usd, share=self._share
        )

    def _order(self) -> EndpointOrder:
        deployment_id = self._endpoint.deployment_id if self._endpoint else new_id()
        return EndpointOrder(
            identity_of(deployment_id),
            self._settings,
            self.price.hourly_usd,
            self.month_id,
            self.job,
        )

    def _quota_warnings(self) -> list[str]:
        settings = self._settings
        running = self._live.instances.get(settings.instance_type, 0) if self._live else 0
        if running >= settings.most_replicas:
            return []  # The list of quotas is long, and asking for it takes seconds.
        return check_quota(
            self._account,
            settings.instance_type,
            replicas=settings.replicas,
            most_replicas=settings.most_replicas,
            running=running,
        )


def _then(
    value: pulumi.Output[_T], action: Callable[[_T | None], None], result: pulumi.Output[str]
) -> pulumi.Output[str]:
    """`result`, after `action(value)`; a value that the preview does not know is `None`."""

    @run_errors()
    def act(known: _T | None) -> pulumi.Output[str]:
        action(known)
        return result

    is_known = pulumi.Output.all(value.is_known())
    return is_known.apply(lambda known: value.apply(act) if known[0] else act(None))
