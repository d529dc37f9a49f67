"""Settings of the `local` target."""

from typing import Literal

from tritonup.settings.base import ServerSettings


class LocalSettings(ServerSettings):
    """Triton as a process on this computer."""

    target: Literal["local"] = "local"
