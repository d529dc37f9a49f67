"""Whether an endpoint's schedule and Lambda function are at work."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from tritonup.guard.health import NOT_CHECKED, NOT_WORKING, WORKING, GuardHealth

# It runs every minute, and CloudWatch can take some minutes to show a run.
_SILENT_SECONDS = 600
_RESTORE = "`pulumi up` restores it."

Clients = Callable[[str], Any]


def check(client: Clients, endpoint_name: str, *, started: float, now: float) -> GuardHealth:
    """`client` gives a boto3 client by its service's name."""
    name = f"{endpoint_name}-guard"
    for look in (_schedule_fault, _function_fault):
        # A policy for `reap` alone may not read these. The runs show their faults too, but later.
        with suppress(BotoCoreError, ClientError):
            if fault := look(client, name):
                return GuardHealth(NOT_WORKING, fault)
    try:
        runs, errors = (_count(client, name, metric, now) for metric in ("Invocations", "Errors"))
    except (BotoCoreError, ClientError) as error:
        return GuardHealth(NOT_CHECKED, f"CloudWatch did not give its runs: {error}")
    if runs > errors:
        return GuardHealth(WORKING)
    if now - started < _SILENT_SECONDS:
        return GuardHealth(NOT_CHECKED, "It is new, and CloudWatch shows no good run of it yet.")
    did = "has failed at every run in" if runs else "has not run for"
    return GuardHealth(
        NOT_WORKING,
        f"The function {name} {did} {_SILENT_SECONDS // 60} minutes. See "
        "`tritonup logs --source guard`, and run `pulumi up`.",
    )


def _schedule_fault(client: Clients, name: str) -> str | None:
    events = client("events")
    try:
        state = events.describe_rule(Name=name)["State"]
        targets = events.list_targets_by_rule(Rule=name)["Targets"]
    except events.exceptions.ResourceNotFoundException:
        return f"Its schedule, the EventBridge rule {name}, does not exist. {_RESTORE}"
    if state == "DISABLED":
        return f"Its schedule, the EventBridge rule {name}, is disabled. {_RESTORE}"
    if not any(target["Arn"].endswith(f":function:{name}") for target in targets):
        return f"Its schedule, the EventBridge rule {name}, does not call it. {_RESTORE}"
    return None


def _function_fault(client: Clients, name: str) -> str | None:
    functions = client("lambda")
    try:
        found = functions.get_function_concurrency(FunctionName=name)
    except functions.exceptions.ResourceNotFoundException:
        return f"The function {name} does not exist. {_RESTORE}"
    if found.get("ReservedConcurrentExecutions") == 0:
        return f"The function {name} is throttled to no runs at all. {_RESTORE}"
    return None


def _count(client: Clients, name: str, metric: str, now: float) -> float:
    points = client("cloudwatch").get_metric_statistics(
        Namespace="AWS/Lambda",
        MetricName=metric,
        Dimensions=[{"Name": "FunctionName", "Value": name}],
        StartTime=int(now) - _SILENT_SECONDS,
        EndTime=int(now) + 60,
        Period=60,
        Statistics=["Sum"],
    )["Datapoints"]
    return float(sum(point["Sum"] for point in points))
