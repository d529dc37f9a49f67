"""Settings of the `digitalocean` target."""

import re
from typing import Literal

from pydantic import Field, SecretStr, field_validator

from tritonup.settings.guard import GuardSettings
from tritonup.settings.host import HostSettings


class DropletGuardSettings(GuardSettings):
    """A droplet, which needs a token to delete itself."""

    guard_token: SecretStr | None = Field(
        default=None,
        description="The API token with which the droplet deletes itself. Set it with `--secret`.",
    )
    allow_unguarded_droplet: bool = Field(
        default=False,
        description="Deploy without `guardToken`. Only `tritonup reap` then enforces the limits.",
    )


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
