"""What the commands do with a SageMaker endpoint, which shows none of Triton's own metrics."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from tritonup.errors import TritonupError
from tritonup.guard.servers import RentedServer
from tritonup.ops.report import DeploymentStatus, Health
from tritonup.ops.running import LogSource, Running
from tritonup.progress import OnProgress
from tritonup.repository import Model, build_release
from tritonup.stack.guarded import GuardedStack
from tritonup.targets.sagemaker import cloudwatch
from tritonup.targets.sagemaker.account import Account
from tritonup.targets.sagemaker.cloud import EndpointServer
from tritonup.targets.sagemaker.guard.endpoints import SageMakerApi
from tritonup.targets.sagemaker.signatures import client_config

# In these the endpoint's instances go on answering.
_SERVING = ("InService", "Updating", "SystemUpdating", "RollingBack")


class EndpointRunning(Running):
    _servers: tuple[RentedServer, ...] = ()

    @property
    def address(self) -> str | None:
        return self.outputs.get("endpointName")

    def observe(self, status: DeploymentStatus, interval: float) -> None:
        if not status.address:
            return super().observe(status, interval)
        seen = self.seldom("endpoint", lambda: self._ask_aws(deepcopy(status)))
        vars(status).update(vars(deepcopy(seen)))

    def observed_servers(self) -> list[RentedServer]:
        return list(self._servers)

    def model_config(self, model: Model) -> dict[str, Any]:
        return client_config(model)

    def logs(
        self, source: LogSource, *, lines: int, follow: bool, report: OnProgress
    ) -> Iterator[str]:
        group = self.require("logGroup")
        if source == LogSource.GUARD:
            group = f"/aws/lambda/{self.require('endpointName')}-guard"
        return cloudwatch.log_lines(account_of(self), group, lines=lines, follow=follow)

    def _ask_aws(self, status: DeploymentStatus) -> DeploymentStatus:
        self._servers, outputs = (), self.outputs
        try:
            account = account_of(self)
            for recorded in GuardedStack(self.stack).recorded:
                if recorded.account_id not in (None, account.id):  # This raises, and names both.
                    replace(account, id=recorded.account_id).require_signed_in()
            aws = SageMakerApi(account.session, account.region)
            endpoint = aws.read(outputs["endpointName"], self.require("deploymentId"))
        except TritonupError as error:
            status.notes.append(str(error))
            return status
        if endpoint is None:
            status.health = Health.GONE
            status.notes.append(
                f"The AWS account {account.id} has no such endpoint in {account.region}. "
                "`tritonup logs --source guard` says if a limit ended it; "
                "`pulumi up` makes another."
            )
            return status
        serving = endpoint.status in _SERVING
        status.health = Health.READY if serving else Health.DOWN
        if endpoint.status != "InService":
            status.notes.append(f"The endpoint is {endpoint.status}. `tritonup logs` shows more.")
        # A multi-model endpoint loads a model only when it is called.
        ready = None if serving and outputs.get("targetModels") else serving
        versions = _versions(self)
        status.models = [
            replace(model, ready=ready, versions=versions.get(model.name, ()))
            for model in status.models
        ]
        if endpoint.identity:
            self._servers = (EndpointServer(aws, endpoint, endpoint.identity),)
        try:
            status.endpoint, status.gpus = cloudwatch.figures(account, endpoint, aws.now())
        except TritonupError as error:
            status.notes.append(str(error))
        else:
            status.window_seconds = cloudwatch.WINDOW_SECONDS
            status.notes.append(
                f"CloudWatch's figures are {cloudwatch.LAG_SECONDS // 60} minutes old, and of the "
                "whole endpoint. It has no batch sizes, and its compute time includes the queue."
            )
        return status


def account_of(deployment: Running) -> Account:
    return Account.find(deployment.require("region"), deployment.outputs.get("awsProfile"))


def _versions(deployment: Running) -> dict[str, tuple[str, ...]]:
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
