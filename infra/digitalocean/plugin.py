"""The two resources that Pulumi's DigitalOcean provider owns, as its SDK would declare them.

The SDK imports all of its two hundred modules, which takes as long as the rest of the program.
"""

from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import pulumi

from tritonup.targets.digitalocean import untagged

Rule = Mapping[str, Any]
"""With the provider's own keys, such as `portRange`."""


class Firewall(pulumi.CustomResource):
    """Covers the droplets that have one of the `tags`."""

    def __init__(
        self,
        resource_name: str,
        *,
        name: pulumi.Input[str],
        tags: Sequence[pulumi.Input[str]],
        inbound: Sequence[Rule],
        outbound: Sequence[Rule],
        opts: pulumi.ResourceOptions,
    ) -> None:
        props = {"name": name, "tags": tags, "inboundRules": inbound, "outboundRules": outbound}
        super().__init__(untagged.FIREWALL.pulumi_type, resource_name, props, _versioned(opts))


class SshKey(pulumi.CustomResource):
    """A public key in the account."""

    fingerprint: pulumi.Output[str]

    def __init__(
        self,
        resource_name: str,
        *,
        name: pulumi.Input[str],
        public_key: pulumi.Input[str],
        opts: pulumi.ResourceOptions,
    ) -> None:
        props = {"name": name, "publicKey": public_key, "fingerprint": None}
        super().__init__(untagged.SSH_KEY.pulumi_type, resource_name, props, _versioned(opts))


def _versioned(opts: pulumi.ResourceOptions) -> pulumi.ResourceOptions:
    """The version chooses the plugin, and is part of its name in the state."""
    version = metadata.version("pulumi-digitalocean")
    return pulumi.ResourceOptions(version=version).merge(opts)
