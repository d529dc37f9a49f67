"""The user's DigitalOcean account, reached as Pulumi's provider reaches it."""

from collections.abc import Mapping
from typing import Any

import pulumi

from tritonup.targets.digitalocean import doors, droplets, month
from tritonup.targets.digitalocean.api import DigitalOceanApi
from tritonup.targets.digitalocean.untagged import UNTAGGED


def configured() -> dict[str, str]:
    """What the stack's configuration says. The environment gives the rest, and is not stored."""
    config = pulumi.Config("digitalocean")
    return {key: value for key in ("token", "apiEndpoint") if (value := config.get(key))}


def api_for(account: Mapping[str, Any] | None, *, patience: float = 60) -> DigitalOceanApi:
    """`account` is what `configured` gave, now or when the state was written."""
    account = account or {}
    return DigitalOceanApi.from_environment(
        account.get("token"), account.get("apiEndpoint"), patience=patience
    )


def remove_all(api: DigitalOceanApi, deployment_id: str) -> None:
    """Delete all that a deployment has, also what an interrupted `up` kept out of the state."""
    doors.close(api, deployment_id)
    for droplet in droplets.find(api, deployment_id):
        droplets.delete(api, droplet.id, deployment_id)
    month.settle_deployment(api, deployment_id)
    for kind in UNTAGGED:
        for item in kind.ids(api, deployment_id):
            kind.delete(api, item)
    doors.remove_leftovers(api, deployment_id)
    droplets.sweep(api, deployment_id)
