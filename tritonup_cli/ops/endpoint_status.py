"""The status of a SageMaker endpoint, which shows none of Triton's own metrics."""

import time
from contextlib import suppress
from dataclasses import replace

from tritonup.errors import TritonupError
from tritonup.guard.endpoints import Aws, Endpoint
from tritonup.guard.servers import EndpointServer
from tritonup.ops import cloudwatch
from tritonup.ops.report import Health, Report, Spend
from tritonup.repository import Model, build_release
from tritonup.sagemaker.account import Account
from tritonup_cli.ops.deployment import Deployment

# In these the endpoint's instances go on answering.
_SERVING = ("InService", "Updating", "SystemUpdating", "RollingBack")


def account_of(deployment: Deployment) -> Account:
    return Account.find(deployment.require("region"), deployment.outputs.get("awsProfile"))


def observe(deployment: Deployment, report: Report) -> Report:
    outputs = deployment.outputs
    try:
        account = account_of(deployment)
        aws = Aws(account.session)
        endpoint = aws.read(outputs["endpointName"], deployment.require("deploymentId"))
    except TritonupError as error:
        report.notes.append(str(error))
        return report
    if endpoint is None:
        report.health = Health.GONE
        report.notes.append(
            f"The AWS account {account.id} has no such endpoint in {account.region}. "
            "`tritonup logs --source guard` says if a limit ended it; `pulumi up` makes another."
        )
        return report
    serving = endpoint.status in _SERVING
    report.health = Health.READY if serving else Health.DOWN
    if endpoint.status != "InService":
        report.notes.append(f"The endpoint is {endpoint.status}. `tritonup logs` shows more.")
    # A multi-model endpoint loads a model only when it is called.
    ready = None if serving and outputs.get("targetModels") else serving
    versions = _versions(deployment)
    report.models = [
        replace(model, ready=ready, versions=versions.get(model.name, ()))
        for model in report.models
    ]
    _add_figures(report, account, aws, endpoint)
    return report


def _add_figures(report: Report, account: Account, aws: Aws, endpoint: Endpoint) -> None:
    now = time.time()
    try:
        if endpoint.identity and (
            seen := EndpointServer(aws, endpoint, endpoint.identity).observe(now)
        ):
            report.spend = Spend.observed(seen, now)
            report.notes += seen.blind_spots
    except TritonupError as error:
        report.notes.append(f"The spend is unknown. {error}")
    try:
        report.endpoint, report.gpus = cloudwatch.figures(account, endpoint, now)
    except TritonupError as error:
        report.notes.append(str(error))
    else:
        report.window_seconds = cloudwatch.WINDOW_SECONDS
        report.notes.append(
            f"CloudWatch's figures are {cloudwatch.LAG_SECONDS // 60} minutes old, and of the "
            "whole endpoint. It has no batch sizes, and its compute time includes the queue."
        )


def _versions(deployment: Deployment) -> dict[str, tuple[str, ...]]:
    """An endpoint does not tell them. The models' folder does, if it still holds that release."""
    with suppress(TritonupError):
        folder = deployment.stack.project.root / deployment.stack.settings().model_repository
        names = deployment.outputs.get("models") or ()
        release = build_release(folder, names, expect=deployment.require("release"))
        return {model.name: tuple(map(str, _served(model))) for model in release.models}
    return {}


def _served(model: Model) -> list[int]:
    found, policy = sorted(model.versions), model.config.version_policy
    if policy.HasField("specific"):
        return [version for version in found if version in policy.specific.versions]
    return found if policy.HasField("all") else found[-(policy.latest.num_versions or 1) :]
