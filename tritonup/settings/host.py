"""Settings of the targets that provision a host over SSH."""

from pydantic import Field

from tritonup.settings.base import ServerSettings


class HostSettings(ServerSettings):
    """Triton in Docker, behind nginx."""

    image: str | None = Field(
        default=None, description="The Triton container image; by default chosen for the models."
    )
