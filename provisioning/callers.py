"""The part of nginx's config that tells keys apart, and holds each to its limit."""

import hashlib
import ipaddress
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from provisioning import layout, templates
from tritonup.settings.api_keys import NAME

_UPSTREAMS = {"http": layout.HTTP_PORT, "grpc": layout.GRPC_PORT, "front": layout.FRONT_PORT}


@dataclass(frozen=True)
class Caller:
    """Whoever has one key."""

    name: str
    key: str = field(repr=False)
    requests_per_minute: int | None = None

    @property
    def source(self) -> str:
        """The address from which nginx sends this key's work, and by which it can be cut off."""
        network = ipaddress.ip_network(layout.KEY_SOURCES)
        drawn = int.from_bytes(hashlib.sha256(self.key.encode()).digest())
        return str(network[1 + drawn % (network.num_addresses - 2)])


def render(callers: Sequence[Caller]) -> str:
    """keys.conf. It calls them k0, k1…, since nginx's maps ignore case and reserve some words."""
    for caller in callers:
        if not re.fullmatch(r"\w{32,}", caller.key, re.ASCII) or not NAME.fullmatch(caller.name):
            raise ValueError("An API key must be a long word, since it stands in a pattern.")
    known = {f"k{index}": caller for index, caller in enumerate(callers)}
    limits = {tag: limit for tag, one in known.items() if (limit := one.requests_per_minute)}
    parts = [
        templates.render(
            "keys.conf",
            tags=_rows((f'"~^(?i:bearer) +{one.key}$"', tag) for tag, one in known.items()),
            names=_rows((tag, f'"{one.name}"') for tag, one in known.items()),
            sources=_rows((tag, one.source) for tag, one in known.items()),
            limits=_rows(limits.items()),
            waits=_rows((tag, _wait_seconds(limit)) for tag, limit in limits.items()),
        )
    ]
    for limit in sorted(set(limits.values())):
        # nginx's slowest rate is one in 62.5 s, so that key gets a new allowance each minute.
        allowance = "$key_name$minute" if limit == 1 else "$key_name"
        parts.append(
            templates.render(
                "key-limit.conf",
                limit=limit,
                allowances=_rows((tag, allowance) for tag in limits if limits[tag] == limit),
                burst=f" burst={limit - 1} nodelay" if limit > 1 else "",
            )
        )
    parts += (
        templates.render("key-upstream.conf", name=f"{service}_{tag}", port=port)
        for tag in known
        for service, port in _UPSTREAMS.items()
    )
    return "\n".join(parts)


def _rows(pairs: Iterable[tuple[str, object]]) -> str:
    return "\n    ".join(f"{given} {value};" for given, value in pairs)


def _wait_seconds(limit: int) -> int:
    """Until the next request passes. nginx rounds a rate down to thousandths a second."""
    return min(60, math.ceil(1000 / (limit * 1000 // 60)))
