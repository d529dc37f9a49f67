"""The `digitalocean` target: a rented GPU droplet."""

from tritonup.state import RecordedDeployment, StackState
from tritonup.targets import Cloud, Target


def _recorded(state: StackState) -> list[RecordedDeployment]:
    ids = [one["id"] for one in state.of_type("digitalocean:index/droplet:Droplet")]  # Version 1.
    ids += [each for one in state.dynamic("GpuDroplet") for each in one["outputs"]["dropletIds"]]
    tags = state.dynamic("DeploymentTag")
    return [RecordedDeployment(tag["id"], CLOUD.name, tuple(ids)) for tag in tags]


CLOUD = Cloud(
    name="digitalocean",
    title="DigitalOcean",
    noun="droplet",
    credentials="DIGITALOCEAN_TOKEN",
    hours_a_month=744,  # What it bills for a whole month of a GPU droplet.
    server_output="dropletId",
    recorded=_recorded,
    account=f"{__name__}.cloud:Team",
    machines=f"{__name__}.profile:machines",
    watchdog=("watchdog", "api", "droplet_tags", "droplets", "month_tags"),
    rentals=f"{__name__}.door_rentals:WokenDroplets",
)
TARGET = Target(
    name="digitalocean",
    recognises=lambda outputs: bool(outputs.get("dropletId") or outputs.get("doorId")),
    lacks={},
    cloud=CLOUD,
    settings=f"{__name__}.settings:DigitalOceanSettings",
    profile=f"{__name__}.profile:describe",
    component="infra.digitalocean:DigitalOcean",
    running="provisioning.front_door.running:DoorRunning",
    doctor=f"{__name__}.doctor:check_droplet",
)
