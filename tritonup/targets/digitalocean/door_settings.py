"""Settings of the front door."""

from datetime import timedelta

from pydantic import Field, SecretStr, field_validator

from tritonup.settings.base import Settings
from tritonup.settings.values import Duration
from tritonup.wake import terms
from tritonup.wake.hours import AwakeHours

_LONGEST_WAIT = timedelta(minutes=50)  # The gateway gives an answer an hour.


class DoorSettings(Settings):
    """A front door, which rents the GPU droplet only while it is used."""

    wake_on_request: bool = Field(
        default=False,
        description="Keep a small droplet at the stack's address, which rents the GPU when a "
        "request comes and deletes it when idle. See [waking on request](../guides/wake.md).",
    )
    wake_token: SecretStr | None = Field(
        default=None,
        description="The API token with which the front door rents GPUs. Set it with `--secret`.",
    )
    awake: str | None = Field(
        default=None,
        description="Hours in which the GPU stays even without requests, such as "
        "`weekdays 8-18 Europe/Berlin`.",
    )
    wake_wait: Duration = Field(
        default=f"{terms.HOLD_SECONDS // 60}m",  # type: ignore[assignment]
        description="How long the front door holds a request before it answers 503. At most 50m.",
    )
    wake_cache_gb: int = Field(
        default=0,
        ge=0,
        le=16384,
        description="The size in GiB of a volume that keeps the image, packages and weights "
        "between wakes. It costs $0.10 a GiB each month, and 0 makes none.",
    )

    @field_validator("awake")
    @classmethod
    def _hours(cls, value: str | None) -> str | None:
        if value is not None:
            AwakeHours.parse(value)
        return value

    @field_validator("wake_wait")
    @classmethod
    def _within_the_gateways_patience(cls, value: timedelta) -> timedelta:
        if value > _LONGEST_WAIT:
            raise ValueError("may be at most 50m")
        return value
