"""The cloud firewall's rules. It denies all that they do not allow, in both directions."""

import ipaddress
from collections.abc import Sequence

from pulumi_digitalocean import FirewallInboundRuleArgs, FirewallOutboundRuleArgs

from tritonup.settings.host import EVERYWHERE


def inbound_rules(
    port: int, allowed_cidrs: Sequence[str], *, challenge: bool = False
) -> list[FirewallInboundRuleArgs]:
    """SSH from anywhere, since the deployer's address changes; the gateway from `allowed_cidrs`.

    With `challenge`, a public CA may reach port 80.
    """
    outside = [cidr for cidr in allowed_cidrs if not ipaddress.ip_network(cidr).is_loopback]
    return [
        FirewallInboundRuleArgs(protocol="tcp", port_range=ports, source_addresses=list(sources))
        for ports, sources in (
            ("22", EVERYWHERE),
            (f"{port}-{port + 2}", outside),
            ("80", EVERYWHERE if challenge else ()),
        )
        if sources
    ]


def outbound_rules() -> list[FirewallOutboundRuleArgs]:
    """Everything: without these, DNS, apt, the image pull and the guard's own call all fail."""
    return [
        FirewallOutboundRuleArgs(
            protocol=protocol, port_range=ports, destination_addresses=list(EVERYWHERE)
        )
        for protocol, ports in (("tcp", "1-65535"), ("udp", "1-65535"), ("icmp", None))
    ]
