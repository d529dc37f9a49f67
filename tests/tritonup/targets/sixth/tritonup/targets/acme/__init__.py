"""The `acme` target: a VM at a made-up cloud."""

from tritonup.state import RecordedDeployment
from tritonup.targets import Cloud, Feature, Target


def _recorded(state):
    return [
        RecordedDeployment(vm["outputs"]["deploymentId"], "acme", (vm["id"],))
        for vm in state.dynamic("AcmeVm")
    ]


CLOUD = Cloud(
    name="acme",
    title="Acme",
    noun="VM",
    credentials="ACME_URL and ACME_TOKEN",
    hours_a_month=720,
    server_output="vmId",
    recorded=_recorded,
    account=f"{__name__}.cloud:Account",
    watchdog=("watchdog", "api"),
)
TARGET = Target(
    name="acme",
    recognises=lambda outputs: "vmId" in outputs,
    lacks={Feature.TUNE: "Acme shares its GPUs, so `tritonup tune` would measure the neighbours."},
    cloud=CLOUD,
    settings=f"{__name__}.settings:AcmeSettings",
    profile="tritonup.check.profile:describe_unknown_host",
    component="infra.acme:Acme",
    running="provisioning.running:HostRunning",
    doctor=f"{__name__}.cloud:check_account",
)
