"""The cloud firewall's rules. It denies all that they do not allow, in both directions."""

from __future__ import annotations

import ipaddress
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic.alias_generators import to_snake

from infra.digitalocean.plugin import Rule
from tritonup.lazy import LazyModule
from tritonup.settings.host import EVERYWHERE

if TYPE_CHECKING:
    import pulumi_digitalocean as sdk
else:
    sdk = LazyModule("pulumi_digitalocean")


def inbound(port: int, allowed_cidrs: Sequence[str], *, challenge: bool = False) -> list[Rule]:
    """SSH from anywhere, since the deployer's address changes; the gateway from `allowed_cidrs`.

    With `challenge`, a public CA may reach port 80.
    """
    outside = [cidr for cidr in allowed_cidrs if not ipaddress.ip_network(cidr).is_loopback]
    return [
        {"protocol": "tcp", "portRange": ports, "sourceAddresses": list(sources)}
        for ports, sources in (
            ("22", EVERYWHERE),
            (f"{port}-{port + 2}", outside),
            ("80", EVERYWHERE if challenge else ()),
        )
        if sources
    ]


def outbound() -> list[Rule]:
    """Everything: without these, DNS, apt, the image pull and the guard's own call all fail."""
    ports = {"portRange": "1-65535"}
    return [
        {"protocol": protocol, **more, "destinationAddresses": list(EVERYWHERE)}
        for protocol, more in (("tcp", ports), ("udp", ports), ("icmp", {}))
    ]


def inbound_rules(
    port: int, allowed_cidrs: Sequence[str], *, challenge: bool = False
) -> list[sdk.FirewallInboundRuleArgs]:
    """`inbound`, for a firewall that your own program declares with the SDK."""
    rules = inbound(port, allowed_cidrs, challenge=challenge)
    return [sdk.FirewallInboundRuleArgs(**_arguments(rule)) for rule in rules]


def outbound_rules() -> list[sdk.FirewallOutboundRuleArgs]:
    """`outbound`, likewise."""
    return [sdk.FirewallOutboundRuleArgs(**_arguments(rule)) for rule in outbound()]


def _arguments(rule: Rule) -> dict[str, Any]:
    return {to_snake(key): value for key, value in rule.items()}
