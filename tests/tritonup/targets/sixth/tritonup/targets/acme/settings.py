"""Settings of the `acme` target."""

from typing import Literal

from pydantic import Field, SecretStr

from tritonup.settings.guard import GuardSettings
from tritonup.settings.host import HostSettings


class AcmeSettings(HostSettings, GuardSettings):
    target: Literal["acme"] = "acme"
    guard_token: SecretStr = Field(description="The API token with which the VM deletes itself.")
