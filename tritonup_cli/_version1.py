"""What version 1 offered, and only programs written against it still use. See `_moved.txt`."""

from contextlib import AbstractContextManager
from typing import Any

from tritonup.guard.servers import RentedServer
from tritonup.ops.report import DeploymentStatus
from tritonup.ops.running import Running
from tritonup.settings.parse import settings_classes
from tritonup.stack import Stack
from tritonup.targets import Outputs
from tritonup.targets.digitalocean import cloud as digitalocean
from tritonup.targets.digitalocean.api import DigitalOceanApi
from tritonup.targets.kubernetes.running import ClusterRunning
from tritonup.targets.sagemaker import cloud as aws
from tritonup_cli.ops.bill import add_bill

DIGITALOCEAN, AWS = "digitalocean", "aws"
SETTINGS = settings_classes()


class Deployment(Running):
    site = ClusterRunning.site

    def __new__(cls, stack: Stack, target: str, outputs: Outputs) -> Any:
        return Running(stack, target, outputs)


def find_servers(cloud: Any) -> list[RentedServer]:
    is_team = isinstance(cloud, DigitalOceanApi)
    return digitalocean.servers_of(cloud) if is_team else aws.servers_of(cloud)


def model_control(stack: Stack, outputs: Outputs) -> AbstractContextManager[Any]:
    return Running(stack, stack.settings().target, outputs).control()


def observe_endpoint(deployment: Running, report: DeploymentStatus) -> DeploymentStatus:
    report.address = deployment.address
    deployment.observe(report, 0)
    add_bill(deployment, report)
    return report
