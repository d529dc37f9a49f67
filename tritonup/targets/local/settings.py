"""Settings of the `local` target."""

from typing import Literal

from tritonup.settings.base import ServerSettings


class LocalSettings(ServerSettings):
    """Triton as a process on this computer."""

    on_this_computer = True

    target: Literal["local"] = "local"
