"""Settings of the `digitalocean` target."""

import re
from typing import Literal

from pydantic import Field, SecretStr, field_validator

from tritonup.settings.guard import GuardSettings
from tritonup.settings.host import HostSettings
from tritonup.settings.values import Usd, structured
from tritonup.targets.digitalocean.door_settings import DoorSettings

_MOST_CHOICES = 8


class _FirstChoice(str):
    """The first of several slugs, so that a program which expects one still gets a string."""

    every: tuple[str, ...]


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


class DigitalOceanSettings(HostSettings, DropletGuardSettings, DoorSettings):
    """A GPU droplet."""

    target: Literal["digitalocean"] = "digitalocean"
    size: str = Field(
        default="gpu-4000adax1-20gb",
        description="The droplet's size. The default is the cheapest with an NVIDIA GPU; "
        "`gpu-h100x1-80gb` is an H100. A list is tried in order until one has stock. A running "
        "droplet is replaced if its size is not listed.",
    )
    region: str = Field(
        default="tor1",
        description="The DigitalOcean region, or a list to try in order. A running droplet is "
        "replaced if its region is not listed.",
    )
    max_hourly_usd: Usd | None = Field(
        default=None, description="The highest price an hour at which a `size` is rented."
    )

    @property
    def sizes(self) -> tuple[str, ...]:
        """In order of preference. `size` is the first."""
        return getattr(self.size, "every", (self.size,))

    @property
    def regions(self) -> tuple[str, ...]:
        return getattr(self.region, "every", (self.region,))

    @field_validator("size", "region", mode="plain")
    @classmethod
    def _slugs(cls, value: object) -> str:
        value = structured(getattr(value, "every", value))
        if isinstance(value, str):
            value = value.strip().strip("[]").split(",")
        listed = value if isinstance(value, list | tuple) else ()
        words = (one.strip().lower() if isinstance(one, str) else "" for one in listed)
        slugs = tuple(dict.fromkeys(words))
        if not slugs or not all(re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", one) for one in slugs):
            raise ValueError(
                "must be one of DigitalOcean's slugs, such as gpu-h100x1-80gb or tor1, or a list "
                "of them"
            )
        if len(slugs) > _MOST_CHOICES:
            raise ValueError(f"may list at most {_MOST_CHOICES} choices")
        if len(slugs) == 1:
            return slugs[0]
        first = _FirstChoice(slugs[0])
        first.every = slugs
        return first
