"""Settings of the `ssh` target."""

import ipaddress
import re
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tritonup.settings.host import HostSettings

_HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}")
_USER_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}")


class SshSettings(HostSettings):
    """A host that the user already has."""

    target: Literal["ssh"] = "ssh"
    host: str = Field(description="The host's name or address, or its alias in `~/.ssh/config`.")
    ssh_port: int | None = Field(
        default=None, ge=1, le=65535, description="The SSH port; by default the one `ssh` uses."
    )
    ssh_user: str | None = Field(
        default=None,
        description="Root, or a user with passwordless sudo; by default the one `ssh` uses.",
    )
    ssh_key_file: str | None = Field(
        default=None,
        description="The path of your private key; by default the agent's keys and `ssh`'s own.",
    )
    known_hosts_file: str | None = Field(
        default=None, description="The file that holds the host's key; by default `ssh`'s own."
    )
    gpu: bool = Field(
        default=True, description="Set to `false` to serve on the CPU, with no driver needed."
    )

    def login(self) -> dict[str, Any]:
        given = {
            "address": self.host,
            "port": self.ssh_port,
            "user": self.ssh_user,
            "keyFile": self.ssh_key_file,
            "knownHostsFile": self.known_hosts_file,
        }
        return {key: value for key, value in given.items() if value is not None}

    @model_validator(mode="after")
    def _public_by_name(self) -> Self:
        # The address by which SSH reaches the host need not be public, or last.
        if self.certificate == "public" and not self.domain:
            raise ValueError(
                "a public certificate for your own host needs a `domain` that points at it. "
                "Run `pulumi config set domain NAME`"
            )
        return self

    @field_validator("host")
    @classmethod
    def _host(cls, value: str) -> str:
        value = value.strip()
        if _HOST_NAME.fullmatch(value):
            return value
        try:
            return str(ipaddress.ip_address(value.strip("[]").replace("%", "?")))
        except ValueError:
            raise ValueError(
                "must be a name or an address alone. The user goes in `sshUser`, "
                "and the port in `sshPort`"
            ) from None

    @field_validator("ssh_user")
    @classmethod
    def _user(cls, value: str | None) -> str | None:
        if value is not None and not _USER_NAME.fullmatch(value.strip()):
            raise ValueError("must be a user's name, such as ubuntu")
        return value and value.strip()

    @field_validator("ssh_key_file", "known_hosts_file")
    @classmethod
    def _path(cls, value: str | None) -> str | None:
        # Never quoted in the message, since it may be the key itself.
        if value is not None and ("PRIVATE KEY" in value or not value.strip().isprintable()):
            raise ValueError("must be the path of a file, not its content")
        return value and value.strip()
