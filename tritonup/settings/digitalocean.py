"""Settings of the `digitalocean` target."""

import re
from typing import Literal

from pydantic import Field, field_validator

from tritonup.settings.guard import DropletGuardSettings
from tritonup.settings.host import HostSettings


class DigitalOceanSettings(HostSettings, DropletGuardSettings):
    """A GPU droplet."""

    target: Literal["digitalocean"] = "digitalocean"
    size: str = Field(
        default="gpu-4000adax1-20gb",
        description="The droplet's size. The default is the cheapest with an NVIDIA GPU; "
        "`gpu-h100x1-80gb` is an H100. A change replaces the droplet.",
    )
    region: str = Field(
        default="tor1", description="The DigitalOcean region. A change replaces the droplet."
    )

    @field_validator("size", "region")
    @classmethod
    def _slug(cls, value: str) -> str:
        slug = value.strip().lower()
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", slug):
            raise ValueError("must be one of DigitalOcean's slugs, such as gpu-h100x1-80gb or tor1")
        return slug
