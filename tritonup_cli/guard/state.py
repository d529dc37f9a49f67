"""The deployments that a stack's state holds. Their ids outlast every name and setting."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

DIGITALOCEAN, AWS = "digitalocean", "aws"
_STACK = "pulumi:pulumi:Stack"
_DROPLET = "pulumi-python:dynamic/tritonup:GpuDroplet"
_DROPLET_OF_VERSION_1 = "digitalocean:index/droplet:Droplet"
_TAG = "pulumi-python:dynamic/tritonup:DeploymentTag"
_NAME = "pulumi-python:dynamic/tritonup:SageMakerName"


@dataclass(frozen=True)
class Held:
    """A deployment, and what is known of where its server is."""

    deployment_id: str
    cloud: str | None = None
    droplet_ids: tuple[int, ...] = ()
    endpoint_name: str | None = None
    account_id: str | None = None
    region: str | None = None


def outputs_in(state: str | None) -> dict[str, Any]:
    stacks = (one for one in _resources(state) if one.get("type") == _STACK)
    return dict(next(stacks, {}).get("outputs") or {})


def held_in(state: str | None) -> list[Held]:
    """There are two while an `up` that changes the target has not finished.

    The resources come first, since a failed first `up` leaves the id in no output.
    """
    resources, found = _resources(state), {}
    droplets = tuple(int(number) for one in resources for number in _droplet_ids(one))
    for one in resources:
        if one.get("type") == _TAG:
            found[one["id"]] = Held(one["id"], DIGITALOCEAN, droplets)
        elif one.get("type") == _NAME:
            name, account = one["outputs"]["name"], one["outputs"]["account"]
            found[one["id"]] = Held(one["id"], AWS, (), name, account["id"], account["region"])
    told = outputs_in(state)
    if (last := told.get("deploymentId")) and not found:
        if told.get("endpointName"):
            return [Held(last, AWS, (), told["endpointName"], region=told.get("region"))]
        if told.get("dropletId"):
            return [Held(last, DIGITALOCEAN, (int(told["dropletId"]),))]
    return list(found.values())


def _droplet_ids(resource: dict[str, Any]) -> list[str]:
    if resource.get("type") == _DROPLET:
        return list(resource["outputs"]["dropletIds"])
    return [resource["id"]] if resource.get("type") == _DROPLET_OF_VERSION_1 else []


def _resources(state: str | None) -> list[dict[str, Any]]:
    with suppress(ValueError):
        return list((json.loads(state or "{}").get("deployment") or {}).get("resources") or ())
    return []
