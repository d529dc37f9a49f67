"""The status of a SageMaker endpoint, which shows none of Triton's own metrics."""

from contextlib import suppress
from dataclasses import replace

from tritonup.errors import TritonupError
from tritonup.guard.endpoints import Aws, Endpoint
from tritonup.guard.servers import EndpointServer
from tritonup.ops import cloudwatch
from tritonup.ops.report import Health, Report
from tritonup.repository import Model, build_release
from tritonup.sagemaker.account import Account
from tritonup_cli.guard import outlook
from tritonup_cli.guard.region import Region
from tritonup_cli.guard.stacks import GuardedStack
from tritonup_cli.ops import bill
from tritonup_cli.ops.deployment import Deployment

# In these the endpoint's instances go on answering.
_SERVING = ("InService", "Updating", "SystemUpdating", "RollingBack")


def account_of(deployment: Deployment) -> Account:
    return Account.find(deployment.require("region"), deployment.outputs.get("awsProfile"))


def observe(deployment: Deployment, report: Report) -> Report:
    outputs, stack = deployment.outputs, GuardedStack(deployment.stack)
    try:
        account = account_of(deployment)
        for held in stack.held:
            if held.account_id not in (None, account.id):
                replace(account, id=held.account_id).require_signed_in()  # Raises, and names both.
        aws = Region(account.session, account.region)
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
    _add_figures(report, stack, account, aws, endpoint)
    return report


def _add_figures(
    report: Report, stack: GuardedStack, account: Account, aws: Aws, endpoint: Endpoint
) -> None:
    now = aws.now()
    try:
        servers = [EndpointServer(aws, endpoint, endpoint.identity)] if endpoint.identity else []
        if current := outlook.of(servers, stack):
            bill.Bill.foreseen(current).add_to(report)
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
