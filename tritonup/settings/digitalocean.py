"""Settings of the `digitalocean` target."""

from typing import Literal

from pydantic import Field, SecretStr

from tritonup.settings.guard import GuardSettings
from tritonup.settings.host import HostSettings


class DigitalOceanSettings(HostSettings, GuardSettings):
    """A GPU droplet."""

    target: Literal["digitalocean"] = "digitalocean"
    size: str = Field(
        default="gpu-4000adax1-20gb",
        description="The droplet's size. The default is the cheapest with an NVIDIA GPU; "
        "`gpu-h100x1-80gb` is an H100.",
    )
    region: str = Field(default="tor1", description="The DigitalOcean region.")
    guard_token: SecretStr | None = Field(
        default=None, description="The API token with which the droplet deletes itself."
    )
