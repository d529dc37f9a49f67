"""The user's DigitalOcean account, reached as Pulumi's provider reaches it."""

from collections.abc import Mapping
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Untagged:
    """A kind of resource that costs nothing, and is known by its name."""

    noun: str
    path: str
    key: str
    pulumi_type: str

    def ids(self, api: Api, deployment_id: str) -> list[str]:
        try:
            listed = api.listing(self.path, self.key)
        except ScopeError:
            return []
        name = resource_name(deployment_id)
        return [str(one["id"]) for one in listed if one["name"].startswith(name)]

    def delete(self, api: Api, item: str) -> None:
        try:
            api.call("DELETE", f"{self.path}/{item}")
        except ApiError as error:
            if error.status not in (403, 404):  # A list can still show what has just been deleted.
                raise


FIREWALL = Untagged(
    "firewall", "/v2/firewalls", "firewalls", "digitalocean:index/firewall:Firewall"
)
SSH_KEY = Untagged("SSH key", "/v2/account/keys", "ssh_keys", "digitalocean:index/sshKey:SshKey")
UNTAGGED = (FIREWALL, SSH_KEY)


def remove_all(api: Api, deployment_id: str) -> None:
    """Delete all that a deployment has, also what an interrupted `up` kept out of the state."""
    for droplet in droplets.find(api, deployment_id):
        droplets.delete(api, droplet.id, deployment_id)
    for kind in UNTAGGED:
        for item in kind.ids(api, deployment_id):
            kind.delete(api, item)
    droplets.sweep(api, deployment_id)
