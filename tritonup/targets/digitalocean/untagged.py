"""A deployment's firewall and SSH key, which cost nothing and can have no tag."""

from dataclasses import dataclass

from tritonup.targets.digitalocean import droplet_tags
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError, ScopeError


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

    def ids(self, api: DigitalOceanApi, deployment_id: str) -> list[str]:
        try:
            listed = api.listing(self.path, self.key)
        except ScopeError:
            return []
        name = resource_name(deployment_id)
        return [str(one["id"]) for one in listed if one["name"].startswith(name)]

    def delete(self, api: DigitalOceanApi, item: str) -> None:
        try:
            api.call("DELETE", f"{self.path}/{item}")
        except DigitalOceanError as error:
            if error.status not in (403, 404):  # A list can still show what has just been deleted.
                raise


FIREWALL = Untagged(
    "firewall", "/v2/firewalls", "firewalls", "digitalocean:index/firewall:Firewall"
)
SSH_KEY = Untagged("SSH key", "/v2/account/keys", "ssh_keys", "digitalocean:index/sshKey:SshKey")
UNTAGGED = (FIREWALL, SSH_KEY)


def shows_deployment(api: DigitalOceanApi, deployment_id: str) -> bool:
    """Whether the token's team has a tag, the firewall or the key of the deployment."""
    tagged = any(droplet_tags.belongs(tag, deployment_id) for tag in api.tags())
    return tagged or any(kind.ids(api, deployment_id) for kind in UNTAGGED)
