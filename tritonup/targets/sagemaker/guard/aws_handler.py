"""The guard in Lambda. A schedule runs it every minute, and so does an AWS Budget's alert."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import boto3

from tritonup.guard import budget_alert, notify, policy
from tritonup.guard.errors import ForeignError, GuardError, LedgerError
from tritonup.guard.ledger import Ledger
from tritonup.targets.sagemaker.guard import endpoint_tags, last_words, month_store
from tritonup.targets.sagemaker.guard.endpoints import (
    TICK_SECONDS,
    AwsError,
    Endpoint,
    SageMakerApi,
    budget_name,
)

ENDPOINT_VARIABLE = "TRITONUP_ENDPOINT"
DEPLOYMENT_VARIABLE = "TRITONUP_DEPLOYMENT"
NOTIFY_VARIABLE = "TRITONUP_NOTIFY_URL"
_CONFIRM_SECONDS = 90
_UNGUARDED = "unguarded"


def handler(event: object, context: object) -> dict[str, str | None]:
    """Raises when the endpoint cannot be judged, so that Lambda counts an error and retries."""
    state, reason = enforce(
        SageMakerApi(boto3.Session()),
        os.environ[ENDPOINT_VARIABLE],
        os.environ[DEPLOYMENT_VARIABLE],
        notify_url=os.environ.get(NOTIFY_VARIABLE),
        event=event,
        now=time.time(),
    )
    print(f"{state}: {reason}" if reason else state)
    return {"state": state, "reason": reason}


def enforce(
    aws: SageMakerApi,
    name: str,
    deployment_id: str,
    *,
    notify_url: str | None,
    event: object,
    now: float,
) -> tuple[str, str | None]:
    """Apply the policy once. Return the endpoint's state, and the cause of its teardown."""
    began = time.monotonic()

    def clock() -> float:
        return now + time.monotonic() - began

    try:
        endpoint = aws.read(name, deployment_id)
    except ForeignError:
        return "foreign", None
    if endpoint is None:
        return "absent", None
    cause = endpoint.tags.get(endpoint_tags.TEARDOWN)
    if endpoint.status == "Deleting":
        # Whoever deletes it may not stay to see it go. The next run moves this end, if it must.
        month_store.settle(aws, endpoint, now + TICK_SECONDS)
        return "deleting", cause
    if cause:
        return _tear_down(aws, endpoint, notify_url, clock), cause

    ledger = endpoint.metered(_ledger(aws, endpoint, notify_url), now)
    idle_timeout = ledger.limits.idle_timeout
    verdict = policy.decide(
        ledger,
        now,
        last_used=aws.last_used(endpoint, idle_timeout, now) if idle_timeout else None,
        month_usd=_month_usd(aws, endpoint, ledger, event),
        leases=endpoint.binding_leases,
    )
    meter = endpoint_tags.encode_meter(ledger.meter)
    if not verdict.due:
        aws.tag(endpoint, meter)
        told = endpoint.tags.get(endpoint_tags.TOLD, "").split()
        if (telling := notify.warn(notify_url, ledger, verdict, now, told)) != told:
            aws.tag(endpoint, {endpoint_tags.TOLD: " ".join(telling) or "-"})
        return last_words.WITHIN_LIMITS, None

    # CloudWatch and Budgets took their time, in which `extend` or a job may have written.
    latest = aws.read(name, deployment_id)
    if latest and _is_reprieved(endpoint, latest, verdict.cause):
        return last_words.WITHIN_LIMITS, None
    text = notify.starting(ledger, f"endpoint {name}", verdict.cause, now)
    print(text)
    print(last_words.write(str(verdict.cause), ledger, now), flush=True)
    sending = notify.send_meanwhile(notify_url, text)
    # The mark has later runs go on with it: an alert comes once, and a create takes long.
    with suppress(AwsError):
        aws.tag(endpoint, meter | {endpoint_tags.TEARDOWN: str(verdict.cause)})
    try:
        return _tear_down(aws, endpoint, notify_url, clock), verdict.cause
    finally:
        sending.join()


def _is_reprieved(judged: Endpoint, latest: Endpoint, cause: str | None) -> bool:
    renewed = cause == policy.LEASE and latest.binding_leases != judged.binding_leases
    return renewed or latest.tags.get(endpoint_tags.LIMITS) != judged.tags[endpoint_tags.LIMITS]


def _ledger(aws: SageMakerApi, endpoint: Endpoint, notify_url: str | None) -> Ledger:
    try:
        if ledger := endpoint.ledger:
            return ledger
        raise LedgerError("The endpoint has no limits in its tags. Run `pulumi up`.")
    except LedgerError as error:
        text = f"The endpoint {endpoint.name} is not guarded, and goes on billing. {error}"
        if endpoint.tags.get(endpoint_tags.TOLD) != _UNGUARDED and notify.send(notify_url, text):
            aws.tag(endpoint, {endpoint_tags.TOLD: _UNGUARDED})
        raise


def _tear_down(
    aws: SageMakerApi, endpoint: Endpoint, notify_url: str | None, clock: Callable[[], float]
) -> str:
    if not aws.begin_deletion(endpoint):
        return "waiting"
    server = f"endpoint {endpoint.name}"
    try:
        aws.delete(endpoint.name, endpoint.tags[endpoint_tags.DEPLOYMENT], timeout=_CONFIRM_SECONDS)
    except GuardError as error:
        month_store.settle(aws, endpoint, clock() + TICK_SECONDS)
        notify.send(notify_url, f"{error} `tritonup cost` tells when it is gone.")
        return "deleting"
    month_store.settle(aws, endpoint, clock())
    notify.send(notify_url, notify.confirmed(endpoint.identity, server))
    return "gone"


def _month_usd(
    aws: SageMakerApi, endpoint: Endpoint, ledger: Ledger, event: object
) -> float | None:
    if ledger.limits.monthly_limit_usd is None:
        return None
    amounts = []
    for message in _sns_messages(event):
        alert = budget_alert.parse(message)
        if alert and alert.name == budget_name(ledger.identity.deployment_id):
            # The alert stands for the Budget's limit, which `extend` may have left behind.
            amounts += [alert.actual_usd, alert.budgeted_usd]
    # The one alert of the month can have come before there was an endpoint.
    with suppress(AwsError):
        amounts.append(aws.month_to_date_usd(endpoint))
    return max(amounts, default=None)


def _sns_messages(event: Any) -> list[str]:
    records = event.get("Records", ()) if isinstance(event, Mapping) else ()
    return [str(record["Sns"].get("Message", "")) for record in records if "Sns" in record]
