"""Observe, retag and delete the SageMaker endpoints of deployments."""

import math
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tritonup.guard.clock import CloudClock
from tritonup.guard.errors import ForeignError, GuardError
from tritonup.guard.leases import Leases
from tritonup.guard.ledger import Identity, Ledger
from tritonup.targets.sagemaker.guard import endpoint_tags

IN_PROGRESS = ("Creating", "Updating", "SystemUpdating", "RollingBack")
TICK_SECONDS = 60
# How long after a request CloudWatch may take to show it.
METRIC_LAG_SECONDS = 300
# AWS does not say that a busy endpoint takes tags, so a job gets this long to renew afterwards.
_LEASE_GRACE_SECONDS = 120
_COUNTS = ("CurrentInstanceCount", "DesiredInstanceCount")
# A deletion can wait an hour, in which a link drops and AWS throttles.
_PASSING = ("", "ThrottlingException", "InternalFailure", "ServiceUnavailable")
_CONFIG = Config(
    connect_timeout=5, read_timeout=15, retries={"mode": "standard", "max_attempts": 3}
)
# Parameter Store takes only three writes a second from a whole account.
_PATIENT = {"ssm": _CONFIG.merge(Config(retries={"mode": "standard", "max_attempts": 5}))}
_MAKING_CLIENTS = threading.Lock()  # Regions share a session, which is not safe in threads.

Json = dict[str, Any]


class AwsError(GuardError):
    """`code` is AWS's own, or empty when no answer came."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code

    @property
    def is_gone(self) -> bool:
        return self.code == "ValidationException" and "Could not find endpoint" in str(self)


def budget_name(deployment_id: str) -> str:
    """The name of the AWS Budget that watches `monthlyLimitUsd` for a deployment."""
    return f"tritonup-{deployment_id}"


@dataclass(frozen=True)
class Endpoint:
    name: str
    arn: str
    status: str
    tags: Mapping[str, str]
    modified: float
    config_name: str
    variants: tuple[str, ...]
    instances: Mapping[str, int]
    """Those that bill or are about to, by type. The type is empty where it is not known."""

    @property
    def identity(self) -> Identity | None:
        return endpoint_tags.identity(self.tags)

    @property
    def ledger(self) -> Ledger | None:
        """As the tags have it. Raises `LedgerError` if they do not read."""
        return endpoint_tags.decode(self.tags)

    @property
    def binding_leases(self) -> Leases | None:
        """Those to judge it by. None binds while it is busy, when it cannot be deleted anyway."""
        if self.status in IN_PROGRESS:
            return None
        grace = {"": int(self.modified) + _LEASE_GRACE_SECONDS}
        return endpoint_tags.lease_ends(self.tags) | grace

    def metered(self, ledger: Ledger, now: float) -> Ledger:
        """`ledger` at the rate of the instances observed. A rise is dated early, a fall late."""
        prices = endpoint_tags.prices(self.tags)
        dearest = max(prices.values(), default=ledger.peak_hourly_usd)
        hourly = sum(prices.get(kind, dearest) * count for kind, count in self.instances.items())
        when = now - TICK_SECONDS if hourly > ledger.meter.hourly_usd else now
        # A guessed price must not reach back: one failed call would then reprice the past.
        if when < now and prices.keys() >= self.instances.keys():
            when = min(when, self.modified)
        return replace(ledger, meter=ledger.meter.at_rate(hourly, when))


class SageMakerApi:
    """One region of an account, through a boto3 session. Failures raise `AwsError`."""

    def __init__(self, session: Any, region: str | None = None) -> None:
        self.region: str = region or session.region_name
        self._session, self._clock = session, CloudClock()
        self._clients: dict[str, Any] = {}

    def client(self, service: str) -> Any:
        with _MAKING_CLIENTS:
            if service not in self._clients:
                config = _PATIENT.get(service, _CONFIG)
                self._clients[service] = self._session.client(service, self.region, config=config)
            return self._clients[service]

    def in_region(self, region: str) -> "SageMakerApi":
        if region == self.region:
            return self
        other = SageMakerApi(self._session, region)
        other._clock = self._clock
        return other

    def now(self) -> float:
        """The time by AWS's clock, once it has answered any call."""
        return self._clock.now()

    def endpoint(self, name: str) -> Endpoint | None:
        """`None` means that AWS itself says that there is no such endpoint."""
        try:
            found = self.call("sagemaker", "describe_endpoint", EndpointName=name)
            tags = self._tags(found["EndpointArn"])
        except AwsError as error:
            if error.is_gone:
                return None
            raise
        fleet = self._fleet(found)
        # An update starts a second fleet before it drops the first.
        pending = found.get("PendingDeploymentSummary")
        if pending and pending.get("EndpointConfigName") == found["EndpointConfigName"]:
            pending = None  # A create describes its one fleet twice.
        if not pending and found["EndpointStatus"] == "Updating" and not _is_scaling(found):
            pending = found  # AWS need not describe it, and then it is taken to be like the first.
        billing = [
            *(fleet.values() or [("", 1)]),
            *(self._fleet(pending).values() if pending else ()),
        ]
        instances: Counter[str] = Counter()
        if found["EndpointStatus"] != "Failed":
            for kind, count in billing:
                instances[kind] += count
        return Endpoint(
            name=name,
            arn=found["EndpointArn"],
            status=found["EndpointStatus"],
            tags=tags,
            modified=(found.get("LastModifiedTime") or found["CreationTime"]).timestamp(),
            config_name=found["EndpointConfigName"],
            variants=tuple(fleet),
            instances=instances,
        )

    def read(self, name: str, deployment_id: str) -> Endpoint | None:
        """As `endpoint`, but raises `ForeignError` for one that is not this deployment's."""
        endpoint = self.endpoint(name)
        if endpoint and endpoint.tags.get(endpoint_tags.DEPLOYMENT) != deployment_id:
            # The tags of an endpoint can go a moment before it does.
            if endpoint.status == "Deleting":
                return endpoint
            raise ForeignError(
                f"The endpoint {name} lacks the tag {endpoint_tags.DEPLOYMENT}={deployment_id}, "
                "so tritonup will not delete it. Put the tag back, or delete it in AWS's console."
            )
        return endpoint

    def tagged(self) -> list[Endpoint]:
        """The region's endpoints that have a deployment's tags."""
        listing = self.listing("sagemaker", "list_endpoints", "Endpoints")
        ours = (self.endpoint(one["EndpointName"]) for one in listing if self._is_tagged(one))
        return list(filter(None, ours))

    def names(self) -> list[str]:
        """Of all of the region's endpoints."""
        listing = self.listing("sagemaker", "list_endpoints", "Endpoints")
        return [one["EndpointName"] for one in listing]

    def tag(self, endpoint: Endpoint, tags: Mapping[str, str]) -> None:
        """Write those of `tags` that differ from the endpoint's."""
        changed = [{"Key": k, "Value": v} for k, v in tags.items() if endpoint.tags.get(k) != v]
        if changed:
            self.call("sagemaker", "add_tags", ResourceArn=endpoint.arn, Tags=changed)

    def untag(self, endpoint: Endpoint, key: str) -> None:
        if key in endpoint.tags:
            self.call("sagemaker", "delete_tags", ResourceArn=endpoint.arn, TagKeys=[key])

    def begin_deletion(self, endpoint: Endpoint) -> bool:
        """Ask once. False means that SageMaker refuses until a create or an update has ended."""
        try:
            if endpoint.status != "Deleting":
                self.call("sagemaker", "delete_endpoint", EndpointName=endpoint.name)
        except AwsError as error:
            if "in-progress" in str(error):
                return False
            if not error.is_gone:
                raise
        return True

    def delete(self, name: str, deployment_id: str, *, timeout: float = 3600) -> Endpoint | None:
        """Delete the endpoint if it has the deployment's tag, and return once AWS has lost it.

        The result is its last sight while it had its tags and instances, if it existed.
        """
        deadline, pause, whole = time.monotonic() + timeout, 0.25, None
        while True:
            try:
                if not (endpoint := self.read(name, deployment_id)):
                    return whole
                if whole is None or endpoint.status != "Deleting":
                    whole = endpoint
                self.begin_deletion(endpoint)
                last = f"it is {endpoint.status}"
            except AwsError as error:
                if error.code not in _PASSING:
                    raise
                last = str(error)
            if time.monotonic() > deadline:
                raise GuardError(
                    f"AWS has not confirmed that the endpoint {name} is gone ({last}), so it may "
                    "still bill. Try again in some minutes."
                )
            time.sleep(pause)
            pause = min(pause * 2, 10)

    def last_used(self, endpoint: Endpoint, idle_timeout: int, now: float) -> float | None:
        """When the endpoint may last have been used, or `None` if CloudWatch cannot tell."""
        if endpoint.status in IN_PROGRESS:
            return now
        if not endpoint.variants and endpoint.status != "Failed":
            return None
        start = max(now - idle_timeout - 2 * METRIC_LAG_SECONDS, endpoint.modified - TICK_SECONDS)
        try:
            ends = [
                end
                for metric in (("Invocations", "Sum"), ("ConcurrentRequestsPerModel", "Maximum"))
                for end, value in self._points(endpoint, *metric, start, now)
                if value > 0
            ]
        except AwsError:
            return None
        return min(now, max(start, endpoint.modified, *(end + METRIC_LAG_SECONDS for end in ends)))

    def invocations(self, endpoint: Endpoint, start: float, now: float) -> int:
        points = self._points(endpoint, "Invocations", "Sum", start, now)
        return round(sum(value for _, value in points))

    def month_to_date_usd(self, endpoint: Endpoint) -> float:
        """The account's bill as the deployment's Budget has it, which can be half a day old."""
        budget = self.call(
            "budgets",
            "describe_budget",
            AccountId=endpoint.arn.split(":")[4],
            BudgetName=budget_name(endpoint.tags[endpoint_tags.DEPLOYMENT]),
        )["Budget"]
        return float(budget.get("CalculatedSpend", {}).get("ActualSpend", {}).get("Amount", 0))

    def _fleet(self, described: Json) -> dict[str, tuple[str, int]]:
        """Each variant's instance type and count. During a create, only the config has them."""
        seen = {one["VariantName"]: one for one in described.get("ProductionVariants") or ()}
        planned = self._planned(described["EndpointConfigName"])
        fleet = {}
        for variant in sorted(seen.keys() | planned.keys()):
            now, plan = seen.get(variant, {}), planned.get(variant, {})
            counts = [now[key] for key in _COUNTS if key in now]
            count = max(counts, default=plan.get("InitialInstanceCount", 1))
            fleet[variant] = (plan.get("InstanceType", ""), count)
        return fleet

    def _planned(self, config: str) -> dict[str, Json]:
        try:
            found = self.call("sagemaker", "describe_endpoint_config", EndpointConfigName=config)
        except AwsError:
            return {}  # Its instances are then metered at the dearest price known.
        return {variant["VariantName"]: variant for variant in found["ProductionVariants"]}

    def _points(
        self, endpoint: Endpoint, metric: str, statistic: str, start: float, now: float
    ) -> list[tuple[float, float]]:
        """Each period's end and value."""
        # CloudWatch gives at most 1,440 points, and keeps old ones only in coarser periods.
        days = (now - start) / 86400
        step = 3600 if days > 62 else 300 if days > 14 else 60
        period = step * max(1, math.ceil((now - start) / 1400 / step))
        return [
            (point["Timestamp"].timestamp() + period, point[statistic])
            for variant in endpoint.variants
            for point in self.call(
                "cloudwatch",
                "get_metric_statistics",
                Namespace="AWS/SageMaker",
                MetricName=metric,
                Dimensions=[
                    {"Name": "EndpointName", "Value": endpoint.name},
                    {"Name": "VariantName", "Value": variant},
                ],
                StartTime=int(min(start, now)),
                EndTime=int(now) + 60,
                Period=period,
                Statistics=[statistic],
            )["Datapoints"]
        ]

    def _is_tagged(self, listed: Json) -> bool:
        try:
            return endpoint_tags.identity(self._tags(listed["EndpointArn"])) is not None
        except AwsError as error:
            # A policy may well be limited to the names that `up` gives.
            closed = error.code == "AccessDeniedException"
            if error.is_gone or (closed and not listed["EndpointName"].startswith("tritonup")):
                return False
            raise

    def _tags(self, arn: str) -> dict[str, str]:
        tags = self.listing("sagemaker", "list_tags", "Tags", ResourceArn=arn)
        return {tag["Key"]: tag["Value"] for tag in tags}

    def listing(
        self, service: str, operation: str, key: str, page_size: int = 100, **arguments: object
    ) -> list[Json]:
        with self._explained():
            paginator = self.client(service).get_paginator(operation)
            pages = list(paginator.paginate(PaginationConfig={"PageSize": page_size}, **arguments))
        self._clock.set(_date(pages[-1]))
        return [item for page in pages for item in page.get(key) or ()]

    def call(self, service: str, operation: str, **arguments: object) -> Json:
        with self._explained():
            answer: Json = getattr(self.client(service), operation)(**arguments)
        self._clock.set(_date(answer))
        return answer

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            self._clock.set(_date(error.response))
            code = error.response.get("Error", {}).get("Code", "")
            raise AwsError(f"AWS, {self.region}: {error}", code) from None
        except BotoCoreError as error:
            raise AwsError(f"AWS, {self.region}: {error}") from None


def _date(answer: Json) -> str | None:
    headers: dict[str, str] = answer.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    return headers.get("date")


def _is_scaling(described: Json) -> bool:
    variants = described.get("ProductionVariants") or ()
    return any(len({one.get(key) for key in _COUNTS}) > 1 for one in variants)
