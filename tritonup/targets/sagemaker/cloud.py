"""A region of AWS and its endpoints, in the shape that the guard's commands take."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from os import environ

import boto3
from botocore.exceptions import BotoCoreError

from tritonup.guard import policy
from tritonup.guard.errors import ClosedRegionError, ElsewhereError, GuardError, LedgerError
from tritonup.guard.health import GuardHealth
from tritonup.guard.leases import Leases
from tritonup.guard.ledger import HOUR, Identity, Ledger
from tritonup.guard.policy import Verdict
from tritonup.guard.servers import (
    ALL_REGIONS,
    CloudAccount,
    Observation,
    PastServer,
    RentedServer,
    required,
)
from tritonup.stack.guarded import GuardedStack
from tritonup.state import RecordedDeployment
from tritonup.targets.sagemaker.account import explained
from tritonup.targets.sagemaker.guard import endpoint_tags, lambda_health, last_words, month_store
from tritonup.targets.sagemaker.guard.endpoints import IN_PROGRESS, AwsError, Endpoint, SageMakerApi
from tritonup.targets.sagemaker.guard.month_store import ParameterStore

# What a region answers when the account has not opted in to it.
_NOT_ENABLED = ("UnrecognizedClientException", "InvalidClientTokenId")
_LOGS = "/aws/lambda/"


class Region(SageMakerApi, CloudAccount):
    owner = "the AWS account's"
    month_region: str | None = None
    """The `monthRegion` of the stack that led here."""

    @classmethod
    def find(
        cls, stack: GuardedStack | None, regions: Sequence[str], patience: float
    ) -> Mapping[Hashable, CloudAccount]:
        keys = ("aws:profile", "aws:accessKey", "aws:secretKey", "aws:token")
        profile, key, secret, token = (stack.config(name) if stack else None for name in keys)
        try:
            session = boto3.Session(key, secret, token, profile_name=profile)
            if session.get_credentials() is None:
                return {}
            if ALL_REGIONS in regions:
                regions = session.get_available_regions("sagemaker")
            elif not regions:
                # The setting, or the profile's region, may have changed since the last `up`.
                regions = [one.region for one in stack.recorded if one.region] if stack else []
            if not regions:
                configured = stack and (stack.config("region") or stack.config("aws:region"))
                usual = configured or environ.get("AWS_REGION") or session.region_name
                regions = [usual] if usual else []
            found = {(profile, key, region): cls(session, region) for region in regions}
        except BotoCoreError as error:
            raise GuardError(str(error)) from None
        for account in found.values():
            account.month_region = (stack.config("monthRegion") or "").lower() if stack else None
        return dict(found.items())

    def servers(self) -> list[RentedServer]:
        try:
            return servers_of(self)
        except AwsError as error:
            if error.code in _NOT_ENABLED:
                raise ClosedRegionError(str(error)) from None
            raise

    def look_again(self, recorded: RecordedDeployment) -> list[RentedServer] | None:
        if recorded.region not in (None, self.region):
            return None
        if recorded.account_id not in (None, self._account_id):
            raise ElsewhereError(
                f"It is in the AWS account {recorded.account_id}, and your credentials are for "
                f"{self._account_id}. Sign in to the first, or set AWS_PROFILE."
            )
        if not recorded.server_ids and not self._logs_of(recorded.deployment_id):
            raise ElsewhereError(
                f"The AWS account {self._account_id} shows no trace of it in {self.region}. "
                "Use the account and the region in which it was made."
            )
        for name in recorded.server_ids:
            if endpoint := self.read(name, recorded.deployment_id):
                if endpoint.identity is None:  # Its tags can go a moment before it does.
                    raise GuardError(
                        f"The endpoint {name} is being deleted. Ask again in a minute."
                    )
                return [EndpointServer(self, endpoint, endpoint.identity)]
        return []

    def month_store(self) -> ParameterStore:
        return ParameterStore(self, self.month_region)

    def past_server(self, deployment_id: str) -> PastServer | None:
        """From the guard's log of the last day, if these credentials may read it."""
        with suppress(AwsError):
            for group in self._logs_of(deployment_id):
                recent = {"startTime": int(self.now() - 24 * HOUR) * 1000, "logGroupName": group}
                events = self.listing(
                    "logs",
                    "filter_log_events",
                    "events",
                    10_000,
                    filterPattern=last_words.LOG_FILTER,
                    **recent,
                )
                events.sort(key=lambda event: event["timestamp"])
                if said := last_words.read([event["message"] for event in events]):
                    cause, when, spent_usd = said
                    name = group.removeprefix(_LOGS).removesuffix("-guard")
                    return PastServer(spent_usd, name, f"endpoint {name}", cause, when)
        return None

    @cached_property
    def _account_id(self) -> str:
        with explained("find your AWS account"):  # Any credentials may ask this.
            return str(self.client("sts").get_caller_identity()["Account"])

    def _logs_of(self, deployment_id: str) -> list[str]:
        """The guard's log group outlives the endpoint, and has the id in its name."""
        try:
            groups = self.listing(
                "logs",
                "describe_log_groups",
                "logGroups",
                50,
                logGroupNamePrefix=f"{_LOGS}tritonup-",
            )
        except AwsError as error:
            if not error.code:
                raise
            return []
        return [one["logGroupName"] for one in groups if deployment_id in one["logGroupName"]]


class EndpointServer(RentedServer):
    has_watchdog = False

    def __init__(self, aws: SageMakerApi, endpoint: Endpoint, identity: Identity) -> None:
        self.aws, self.endpoint = aws, endpoint
        self.identity, self.id, self.name = identity, endpoint.name, f"endpoint {endpoint.name}"
        self.started = endpoint.modified
        with suppress(LedgerError):
            self.started = required(endpoint.ledger).started

    @property
    def is_ready(self) -> bool:
        """A stack's endpoints all have one name, so its outputs do not tell."""
        return self.endpoint.tags.get(endpoint_tags.PROGRESS) == self.endpoint.config_name

    def now(self) -> float:
        return self.aws.now()

    def observe(self, now: float) -> Observation | None:
        endpoint = self.aws.read(self.endpoint.name, self.identity.deployment_id)
        if endpoint is None:
            return None
        self.endpoint, stored = endpoint, required(endpoint.ledger)
        ledger, blind_spots = endpoint.metered(stored, now), []
        last_used = month_usd = None
        if (idle_timeout := ledger.limits.idle_timeout) is not None:
            last_used = self.aws.last_used(endpoint, idle_timeout, now)
            if last_used is None:
                blind_spots.append("`idleTimeout` was not checked: CloudWatch did not answer.")
        if ledger.limits.monthly_limit_usd is not None:
            try:
                month_usd = self.aws.month_to_date_usd(endpoint)
            except AwsError as error:
                blind_spots.append(f"`monthlyLimitUsd` was not checked. {error}")
        verdict = policy.decide(
            ledger, now, last_used=last_used, month_usd=month_usd, leases=endpoint.binding_leases
        )
        if begun := endpoint.tags.get(endpoint_tags.TEARDOWN):
            verdict = Verdict(True, begun, int(now), verdict.spent_usd)
        return Observation(endpoint.status, stored, ledger, verdict, blind_spots)

    def record(self, seen: Observation) -> None:
        self.aws.tag(self.endpoint, endpoint_tags.encode_meter(seen.ledger.meter))

    def write(self, ledger: Ledger) -> None:
        month_store.write_limits(self.aws, self.endpoint, ledger)
        self.aws.untag(self.endpoint, endpoint_tags.TEARDOWN)

    def delete(self, cause: str, timeout: float) -> None:
        # Should this process end before SageMaker lets go, the Lambda goes on from the mark.
        with suppress(AwsError):
            self.aws.tag(self.endpoint, {endpoint_tags.TEARDOWN: cause})
        last = self.aws.delete(self.endpoint.name, self.identity.deployment_id, timeout=timeout)
        month_store.settle(self.aws, last or self.endpoint, self.now())

    def leases(self) -> Leases:
        return endpoint_tags.lease_ends(self.endpoint.tags)

    def renew_lease(self, job: str) -> bool:
        endpoint = self.aws.read(self.endpoint.name, self.identity.deployment_id)
        if endpoint is None or endpoint.status == "Deleting":
            return False
        self.endpoint, now = endpoint, self.now()
        try:
            for other, ends in self.leases().items():  # First, since tags are limited in number.
                if other != job and ends <= now:
                    self.aws.untag(endpoint, endpoint_tags.LEASE + other)
            self.aws.tag(endpoint, endpoint_tags.encode_lease(job, now))
        except AwsError as error:
            if error.is_gone:
                return False
            if endpoint.status not in IN_PROGRESS or error.code != "ValidationException":
                raise
        return True

    def drop_lease(self, job: str) -> None:
        try:  # Unconditionally: `self.endpoint` may be from before the lease.
            key = endpoint_tags.LEASE + job
            self.aws.call("sagemaker", "delete_tags", ResourceArn=self.endpoint.arn, TagKeys=[key])
        except AwsError as error:
            if not error.is_gone:
                raise

    def invocations(self) -> int:
        return self.aws.invocations(self.endpoint, self.started, self.now())

    def requests_answered(self, stack: GuardedStack) -> int:
        return self.invocations()

    def check_guard(self, stack: GuardedStack | None) -> GuardHealth:
        return lambda_health.check(self.aws.client, self.id, started=self.started, now=self.now())


def servers_of(aws: SageMakerApi) -> list[RentedServer]:
    return [EndpointServer(aws, one, one.identity) for one in aws.tagged() if one.identity]
