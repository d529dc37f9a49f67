"""What a stack asks of its host, besides the release."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from provisioning.gateway import Gateway
from tritonup.front.companion import Companion


@dataclass(frozen=True)
class HostSpec:
    """How a release is to be served."""

    image: str
    gpu: bool
    rented: bool
    toolkit_repository: str
    env: Mapping[str, str] = field(repr=False)
    secret_names: frozenset[str]
    load_seconds: float
    gateway: Gateway
    obstacles: Mapping[str, str] = field(default_factory=dict)
    """The `reload_obstacles` of the old release and the new."""
    former_secrets: Sequence[str] = field(default=(), repr=False)
    """Those of the release that serves, which may be started again."""
    front: Companion | None = None
    pins: Mapping[str, Any] | None = None
    """What `pins.read_pins` gave for this release. The host then gets exactly that."""
    cache_device: str = ""
    """A block device with ext4, on which downloads outlive a rented host."""

    @property
    def secrets(self) -> list[str]:
        """The values that no message may show. One may indent their lines, so each stands alone."""
        values = [self.gateway.api_key, *self.former_secrets]
        values += [caller.key for caller in self.gateway.named_keys]
        values += [self.env[name] for name in self.secret_names]
        return [line.strip() for value in values for line in value.splitlines()]
