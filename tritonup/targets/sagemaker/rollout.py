"""What happens around the AWS provider's create or update of an endpoint.

`admit` comes before it, `watch` runs beside it, and `confirm` follows it. The provider alone would
leave an endpoint whose create failed, show no log, and call a rollback a success. Its older
versions also keep that endpoint out of the state, and so does any version that is killed.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tritonup.errors import DeployError, TritonupError
from tritonup.guard import policy
from tritonup.guard.errors import GuardError
from tritonup.guard.ledger import Identity, Ledger
from tritonup.guard.plan import Plan
from tritonup.progress import OnProgress
from tritonup.repository import Release
from tritonup.targets.sagemaker.account import Account
from tritonup.targets.sagemaker.endpoint import NamedEndpoint, is_busy, variant_name
from tritonup.targets.sagemaker.gpu_proof import prove_gpu
from tritonup.targets.sagemaker.guard import endpoint_tags, month_store
from tritonup.targets.sagemaker.guard.endpoints import Endpoint, SageMakerApi
from tritonup.targets.sagemaker.month import Month, month_so_far
from tritonup.targets.sagemaker.month_budget import MonthBudget, Share
from tritonup.targets.sagemaker.plan import plan_endpoint, require_an_hour
from tritonup.triton_log import hidden

if TYPE_CHECKING:
    from tritonup.client import Client
    from tritonup.targets.sagemaker.settings import SageMakerSettings

PROGRESS = endpoint_tags.PROGRESS
_CREATED = "created"  # The provider was about to record it.
_RECORDED = "recorded"
_START_SECONDS = 60
# The provider looks every 10 s. If it never sees the failure, it searches for over three minutes.
_NOTICE_SECONDS = 15
_LOG_LAG_SECONDS = 30
_BROKEN = ("Failed", "OutOfService")
# The FailureReason while IAM is still spreading a new role, on which the provider starts over.
_ROLE_IS_LATE = "Please ensure that the role exists"


@dataclass(frozen=True)
class EndpointOrder:
    """What the user asks to rent, and within which limits."""

    identity: Identity
    settings: SageMakerSettings
    instance_usd: float
    month_id: str | None = None
    """Of the stack's monthly record, if it has `monthlyBudgetUsd`."""
    job: str | None = None
    """The one that rents, if `tritonup run` does."""

    def budget(self, aws: SageMakerApi) -> MonthBudget | None:
        usd = self.settings.monthly_budget_usd
        if self.month_id is None or usd is None:
            return None
        deployment_id, home = self.identity.deployment_id, self.settings.month_region
        return MonthBudget(aws, deployment_id, self.month_id, home, usd)

    def month(self, account: Account) -> Month:
        """The account's bill, where a limit is set on it."""
        if self.settings.monthly_limit_usd is None:
            return Month()
        return month_so_far(account, self.identity.deployment_id)

    def plan(
        self,
        live: Endpoint | None,
        *,
        new_config: bool,
        now: float | None = None,
        month_usd: float | None = None,
        share: Share | None = None,
    ) -> Plan[dict[str, str]]:
        """Raises `GuardError` for what the limits rule out. `now` should be AWS's time."""
        ledger = staying_ledger(live)
        live = live if live and not _is_over(live) else None
        peak = self.instance_usd * self.settings.most_replicas
        # Scaling out is an update too, during which SageMaker refuses a deletion.
        grows = ledger is None or round(peak, 6) > ledger.peak_hourly_usd
        return plan_endpoint(
            self.settings,
            live,
            identity=self.identity,
            instance_type=self.settings.instance_type,
            instance_usd=self.instance_usd,
            replicas=self.settings.replicas,
            most_replicas=self.settings.most_replicas,
            now=time.time() if now is None else now,
            changing=new_config or grows,
            month_usd=month_usd,
            share=share,
            job=self.job,
            replacing=live is not None and _is_leftover(live),
        )


@dataclass(frozen=True)
class Admission:
    tags: dict[str, str]
    """For an endpoint that is about to be created."""
    modified: float | None
    """When the endpoint last changed; `None` when there is none."""


def validate_samples(release: Release, signatures: Mapping[str, str]) -> None:
    """Have a sample request that does not fit its model fail now, and not on a rented GPU."""
    from tritonup.proof import prove  # Slow to import, and a refresh needs neither.
    from tritonup.targets.sagemaker.client import ValidatingClient

    # Nothing answers, so there is nothing to hold a sample's expected outputs against.
    prove(ValidatingClient("", region="", signatures=signatures), release, compare=False)


def proved_config(live: Endpoint | None) -> str:
    """The config that the endpoint runs, if it has answered on it; else nothing."""
    if live is None or live.status in (*_BROKEN, "Deleting"):
        return ""
    return live.config_name if live.tags.get(PROGRESS) == live.config_name else ""


def staying_ledger(live: Endpoint | None) -> Ledger | None:
    """The ledger that an `up` continues."""
    return live.ledger if live and not _is_over(live) else None


def _is_leftover(live: Endpoint) -> bool:
    return PROGRESS not in live.tags or live.status in _BROKEN


def _is_over(live: Endpoint) -> bool:
    """A job that is stopped during a create cannot always wait until SageMaker lets go."""
    given_up = live.tags.get(endpoint_tags.TEARDOWN) in (policy.JOB, policy.LEASE)
    return live.status == "Deleting" or (given_up and _is_leftover(live))


def admit(
    endpoint: NamedEndpoint, order: EndpointOrder, config: str, report: OnProgress
) -> Admission:
    """Bring the endpoint to where the provider can create or update it, if the budget allows."""
    live, month = endpoint.settled(report), order.month(endpoint.account)
    if month.doubt:
        report(f"Warning: {month.doubt}")

    def planned(*, new_config: bool) -> dict[str, str]:
        now, budget = endpoint.aws.now(), order.budget(endpoint.aws)
        share = budget.reserving(staying_ledger(live), now) if budget else None
        plan = order.plan(live, new_config=new_config, now=now, month_usd=month.usd, share=share)
        return plan.tags | ({endpoint_tags.MONTH_REGION: budget.home} if budget else {})

    if live and _is_leftover(live):
        report(f"Deleting the endpoint that an earlier `pulumi up` left ({live.status})")
        endpoint.delete(report)
        if PROGRESS in live.tags:
            raise DeployError(
                f"The endpoint had become {live.status} and could not be updated, so it was "
                "deleted. Run `pulumi up` again to create it anew."
            )
        # What it cost still counts.
        return Admission(planned(new_config=True), None)
    tags = planned(new_config=live is None or live.config_name != config)
    if live is None:
        return Admission(tags, None)
    endpoint.aws.tag(live, tags)
    if _record_in(tags) != _record_in(live.tags):  # It has left that record, or had none.
        month_store.settle(endpoint.aws, live, endpoint.aws.now())
    if live.tags[PROGRESS] == _CREATED:
        # If the state lacks it after all, this run fails, and the next one deletes it.
        endpoint.aws.untag(live, PROGRESS)
    for variant in set(live.variants) - {variant_name(order.settings.instance_type)}:
        endpoint.stop_scaling(variant)
    if live.config_name == config:
        live = _scaled_in(endpoint, live, order.settings, report)
    return Admission(tags, live.modified)


def _record_in(tags: Mapping[str, str]) -> tuple[str, str | None] | None:
    allowance = ledger.allowance if (ledger := endpoint_tags.decode(tags)) else None
    return (allowance.month_id, tags.get(endpoint_tags.MONTH_REGION)) if allowance else None


def _scaled_in(
    endpoint: NamedEndpoint, live: Endpoint, settings: SageMakerSettings, report: OnProgress
) -> Endpoint:
    """Once autoscaling is removed, the instances that it had added would stay for ever."""
    running = sum(live.instances.values())
    if settings.most_replicas > settings.replicas or running <= settings.replicas:
        return live
    report(f"Scaling in from {running} instances to {settings.replicas}")
    variant = variant_name(settings.instance_type)
    endpoint.stop_scaling(variant)
    endpoint.resize(variant, settings.replicas)
    return endpoint.settled(report) or live


def watch(
    endpoint: NamedEndpoint,
    config: str,
    modified: float | None,
    report: OnProgress,
    *,
    hide: Sequence[str] = (),
    start_seconds: float = _START_SECONDS,
    notice_seconds: float = _NOTICE_SECONDS,
) -> bool:
    """Follow the provider's work, and raise with the reason if it fails. False: it never began."""

    def begun(seen: Endpoint | None) -> bool:
        if seen is None:
            return modified is not None
        return is_busy(seen) or seen.config_name == config or seen.modified != modified

    if not begun(endpoint.wait(begun, start_seconds, report)):
        return False
    if modified is None:
        _follow_retries(endpoint, report, start_seconds)
    if (seen := endpoint.settled(report)) and seen.status in _BROKEN:
        time.sleep(notice_seconds)
    live = _require_running(endpoint, config, report, hide)
    if modified is None:
        endpoint.aws.tag(live, {PROGRESS: _CREATED})
    return True


def give_back(endpoint: NamedEndpoint, tags: Mapping[str, str]) -> None:
    """Undo the month's hold for a create that never began. Should it yet, `confirm` holds anew."""
    if (ledger := endpoint_tags.decode(tags)) and ledger.allowance:
        record = month_store.record_of(endpoint.aws, tags, ledger.allowance)
        record.release(ledger, endpoint.aws.now())


def _follow_retries(endpoint: NamedEndpoint, report: OnProgress, seconds: float) -> None:
    """Wait while the provider deletes and creates anew, or its last endpoint would go unproved."""

    def moves(seen: Endpoint | None) -> bool:
        return seen is not None and seen.status != "Failed"

    while not moves(endpoint.settled(report)):
        # One that is gone has no reason to give, and may have gone for that one.
        if (reason := endpoint.failure()) and _ROLE_IS_LATE not in reason:
            return
        if not moves(endpoint.wait(moves, seconds, report)):
            return


def confirm(
    endpoint: NamedEndpoint,
    config: str,
    client: Client,
    release: Release,
    report: OnProgress,
    *,
    hide: Sequence[str] = (),
    log_seconds: float = _LOG_LAG_SECONDS,
) -> None:
    """Require that the endpoint answers on `config`, with its GPU. If not, undo what can be."""
    from tritonup.proof import prove  # Slow to import.

    live = _require_running(endpoint, config, report, hide)
    previous = live.tags.get(PROGRESS, _CREATED)
    if previous == _CREATED:
        endpoint.aws.tag(live, {PROGRESS: (previous := _RECORDED)})
    try:
        answers = prove(client, release)
    except DeployError as error:
        diagnosis = endpoint.diagnosis(config, hide, reason=False)
        undone = _undo(endpoint, live, previous, report)
        # A multi-model endpoint answers with the error of a model's start-up.
        raise DeployError(f"{hidden(str(error), hide)}\n{diagnosis}\n{undone}") from None
    try:
        prove_gpu(endpoint, live, report, seconds=log_seconds)
    except DeployError as error:
        undone = _undo(endpoint, live, previous, report)
        raise DeployError(f"{hidden(str(error), hide)}\n{undone}") from None
    endpoint.aws.tag(live, {PROGRESS: config})
    _meter(endpoint, report)
    for answer in answers:
        report(hidden(f"{answer.model}: {answer.request} → {answer.response}", hide))


def _meter(endpoint: NamedEndpoint, report: OnProgress) -> None:
    """Bring the tags to the rate of the new instances, a minute before the guard would."""
    if (live := endpoint.observe()) and (ledger := live.ledger):
        meter = live.metered(ledger, endpoint.aws.now()).meter
        endpoint.aws.tag(live, endpoint_tags.encode_meter(meter))
        try:  # The hold is gone if the create was late, or if the guard saw a first try deleted.
            month_store.write_limits(endpoint.aws, live, ledger)
        except GuardError as error:
            report(f"Warning: {error}")


def _require_running(
    endpoint: NamedEndpoint, config: str, report: OnProgress, hide: Sequence[str]
) -> Endpoint:
    live = endpoint.settled(report)
    if live is None:
        raise DeployError(
            f"The endpoint {endpoint.name} was deleted before it could answer, by a limit or by "
            "hand. Run `pulumi up` again to create it anew."
        )
    if live.status in _BROKEN:
        diagnosis = endpoint.diagnosis(config, hide)
        raise DeployError(f"The endpoint failed.\n{diagnosis}\n{_discard(endpoint, report)}")
    if live.config_name != config or live.status != "InService":
        raise DeployError(
            f"The update failed, and SageMaker rolled it back: the endpoint is {live.status} on "
            f"the config {live.config_name}.\n{endpoint.diagnosis(config, hide)}\n"
            "Fix the cause and run `pulumi up` again."
        )
    return live


def _undo(endpoint: NamedEndpoint, live: Endpoint, previous: str, report: OnProgress) -> str:
    if previous == _RECORDED:
        return _discard(endpoint, report)
    if previous == live.config_name:
        return "The endpoint was left as it is."
    report("Putting the previous release back")
    try:
        if ledger := live.ledger:
            require_an_hour(ledger, endpoint.aws.now())
        endpoint.switch_to(previous)
        after = endpoint.settled(report)
    except TritonupError as error:
        return f"The previous release could not be put back. {error}"
    if after is None or after.config_name != previous:
        return "The previous release could not be put back. Run `pulumi up` with models that work."
    return "The previous release serves again."


def _discard(endpoint: NamedEndpoint, report: OnProgress) -> str:
    try:
        endpoint.delete(report)
    except TritonupError as error:
        return f"The endpoint could not be deleted, and may bill. Run `pulumi destroy`. {error}"
    return "The endpoint was deleted, so nothing bills. Fix the cause and run `pulumi up` again."
