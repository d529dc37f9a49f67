"""The two resources that Pulumi's DigitalOcean provider owns, as its SDK would declare them.

The SDK imports all of its two hundred modules, which takes as long as the rest of the program.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from typing import Any

import pulumi
from pydantic.alias_generators import to_snake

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
        outputs = dict.fromkeys(("createdAt", "dropletIds", "pendingChanges", "status"))
        kind = untagged.FIREWALL.pulumi_type
        super().__init__(kind, resource_name, props | outputs, _versioned(opts))
        _name_as_the_sdk_does(self, [*props, *outputs])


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
        _name_as_the_sdk_does(self, props)


def _name_as_the_sdk_does(resource: pulumi.Resource, keys: Iterable[str]) -> None:
    for key in keys:
        setattr(resource, to_snake(key), getattr(resource, key))


def _versioned(opts: pulumi.ResourceOptions) -> pulumi.ResourceOptions:
    """The version chooses the plugin, and is part of its name in the state."""
    sdk = metadata.distribution("pulumi-digitalocean")
    about = sdk.locate_file("pulumi_digitalocean/pulumi-plugin.json")
    version = json.loads(about.read_text())["version"]
    return pulumi.ResourceOptions(version=version).merge(opts)
