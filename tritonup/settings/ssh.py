"""Settings of the `ssh` target."""

from typing import Literal

from pydantic import Field

from tritonup.settings.host import HostSettings


class SshSettings(HostSettings):
    """A host that the user already has."""

    target: Literal["ssh"] = "ssh"
    host: str = Field(description="The host's name or address.")
