"""The resources that a deployment has with a front door and without, so that both keep them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from infra.digitalocean import firewall, plugin, resources
from infra.keys import SshKeyPair
from tritonup.settings.host import HostSettings
from tritonup.targets.digitalocean import untagged
from tritonup.targets.digitalocean.droplet_tags import deployment_tag


class Groundwork:
    """`cleared` resolves once no stray of an interrupted `up` has the name that is wanted."""

    def __init__(self, name: str, parent: pulumi.Resource, credentials: Mapping[str, str]) -> None:
        self.name, self.credentials = name, credentials
        self.child, secret = (
            pulumi.ResourceOptions(parent=parent),
            pulumi.Output.secret(credentials),
        )
        self.id = resources.DeploymentTag(
            resources.DeploymentTagProvider(),
            f"{name}-tag",
            {"account": secret, "exists": True},
            self.child,
        ).id
        self.about: dict[str, Any] = {"account": secret, "deploymentId": self.id}

    def free_name(self, cleared: pulumi.Output[Any]) -> pulumi.Output[str]:
        both = pulumi.Output.all(self.id, cleared)
        return both.apply(lambda known: untagged.resource_name(known[0]))

    def firewall(
        self, cleared: pulumi.Output[Any], inbound: Sequence[plugin.Rule]
    ) -> plugin.Firewall:
        """The GPU droplets'. It is attached by tag, and so covers each from its first second."""
        return plugin.Firewall(
            f"{self.name}-firewall",
            name=self.free_name(cleared),
            tags=[self.id.apply(deployment_tag)],
            inbound=inbound,
            outbound=firewall.outbound(),
            opts=self.child,
        )

    def login(self, cleared: pulumi.Output[Any]) -> tuple[SshKeyPair, plugin.SshKey]:
        pair = SshKeyPair(f"{self.name}-login-key", opts=self.child)
        return pair, plugin.SshKey(
            f"{self.name}-ssh-key",
            name=self.free_name(cleared),
            public_key=pair.public_key,
            opts=self.child,
        )


def open_to_clients(settings: HostSettings) -> list[plugin.Rule]:
    challenge = settings.certificate == "public"
    return firewall.inbound(settings.port, settings.allowed_cidrs, challenge=challenge)


def for_clients(settings: HostSettings) -> list[Any]:
    """`open_to_clients`, for a firewall that your own program declares with the SDK."""
    challenge = settings.certificate == "public"
    return firewall.inbound_rules(settings.port, settings.allowed_cidrs, challenge=challenge)


def droplet_name(deployment_id: str) -> str:
    # It becomes the host's name, which may have 63 characters.
    words = re.sub(r"[^a-z0-9]+", "-", f"{pulumi.get_project()}-{pulumi.get_stack()}".lower())
    return f"{words[:50].strip('-')}-{deployment_id[:8]}".lstrip("-")
