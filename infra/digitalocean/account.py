"""The user's DigitalOcean account, reached as Pulumi's provider reaches it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pulumi

from tritonup.guard import droplets
from tritonup.guard.digitalocean import Api, ApiError, ScopeError


def configured() -> dict[str, str]:
    """What the stack's configuration says. The environment gives the rest, and is not stored."""
    config = pulumi.Config("digitalocean")
    return {key: value for key in ("token", "apiEndpoint") if (value := config.get(key))}


def api_for(account: Mapping[str, Any] | None, *, patience: float = 60) -> Api:
    """`account` is what `configured` gave, now or when the state was written."""
    account = account or {}
    return Api.from_environment(account.get("token"), account.get("apiEndpoint"), patience=patience)


def resource_name(deployment_id: str) -> str:
    """The name of a deployment's firewall and key, neither of which can have a tag of its own."""
    return f"tritonup-{deployment_id}"


def remove_all(api: Api, deployment_id: str) -> None:
    """Delete all that a deployment has, also what an interrupted `up` kept out of the state."""
    droplets.sweep(api, deployment_id)
    for path, key in (("/v2/firewalls", "firewalls"), ("/v2/account/keys", "ssh_keys")):
        with suppress(ScopeError):  # These cost nothing.
            for item in api.listing(path, key):
                if item["name"] == resource_name(deployment_id):
                    _delete(api, f"{path}/{item['id']}")


def _delete(api: Api, path: str) -> None:
    try:
        api.call("DELETE", path)
    except ApiError as error:
        if error.status != 404:  # A list can still show what Pulumi has just deleted.
            raise
