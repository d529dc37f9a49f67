"""Settings of the targets that provision a host over SSH."""

import ipaddress
import re
from typing import Any

from pydantic import ByteSize, Field, ValidatorFunctionWrapHandler, field_validator

from tritonup.settings.api_keys import NamedKeys
from tritonup.settings.base import ServerSettings
from tritonup.settings.certificate import CertificateSettings
from tritonup.settings.values import Names, parse_size

EVERYWHERE = ("0.0.0.0/0", "::/0")
USUAL_REQUEST_BYTES = 256 << 20
LARGEST_REQUEST_BYTES = (2 << 30) - 1  # Triton and gRPC take no more.

_IMAGE = re.compile(
    r"([A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*"
    r"(:[A-Za-z0-9_][A-Za-z0-9_.-]{0,127})?(@sha256:[0-9a-f]{64})?"
)
_REPOSITORY = re.compile(r"https?://[A-Za-z0-9.-]+(:[0-9]+)?(/[A-Za-z0-9._~%+/-]*)?")
_LONGEST_NAME = 512


class HostSettings(CertificateSettings, ServerSettings):
    """Triton in Docker, behind nginx."""

    image: str | None = Field(
        default=None, description="The Triton container image; by default chosen for the models."
    )
    toolkit_repository: str = Field(
        default="https://nvidia.github.io/libnvidia-container",
        description="Where the NVIDIA container toolkit comes from, if the host lacks it. "
        "A mirror must have `gpgkey` and `stable/deb/` below this URL.",
    )
    allowed_cidrs: Names = Field(
        default=EVERYWHERE,
        description="The addresses or networks that may call the server. They still need the key.",
    )
    api_key_version: str = Field(
        default="1",
        coerce_numbers_to_str=True,
        description="Change this to any other value, and the next `pulumi up` rotates the API key.",
    )
    api_keys: NamedKeys = Field(
        default=(),
        description="Names for more API keys, such as `{web: {}, sam: {requestsPerMinute: 60}}`. "
        "Change a key's `version` to rotate it. See [keys](../guides/keys.md).",
    )
    max_request_size: ByteSize = Field(
        default=f"{USUAL_REQUEST_BYTES >> 20}MiB",  # type: ignore[assignment]
        description="The largest request that the gateway passes on, such as `100MB` or `1.5GiB`. "
        "A larger one gets 413. From 1KiB to 2GiB.",
    )

    def login(self) -> dict[str, Any]:
        """For `Access.from_props`. It is empty for a rented host, whose login is in the outputs."""
        return {}

    @field_validator("max_request_size", mode="wrap")
    @classmethod
    def _size(cls, value: object, parse: ValidatorFunctionWrapHandler) -> ByteSize:
        return parse_size(value, parse, most_gib=2)

    @field_validator("image")
    @classmethod
    def _image_name(cls, value: str | None) -> str | None:
        return None if value is None else image_name(value)

    @field_validator("toolkit_repository")
    @classmethod
    def _repository_url(cls, value: str) -> str:
        if not _REPOSITORY.fullmatch(value.strip()):
            raise ValueError("must be an http(s) URL with no login, query or space in it")
        return value.strip().rstrip("/")

    @field_validator("allowed_cidrs")
    @classmethod
    def _networks(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        if not values:
            raise ValueError("is empty. Write 127.0.0.1 to allow only tunnels, or remove the key")
        words = (word for value in values for word in value.split())
        return tuple(dict.fromkeys(map(_network, words)))


def image_name(text: str) -> str:
    if len(text) > _LONGEST_NAME or not _IMAGE.fullmatch(text.strip()):
        raise ValueError("must be an image's name, such as nvcr.io/nvidia/tritonserver:25.11-py3")
    return text.strip()


def _network(text: str) -> str:
    try:
        # Python allows any text as an IPv6 address's zone.
        given = ipaddress.ip_interface(text.replace("%", "?"))
    except ValueError:
        raise ValueError(
            f"`{text[:64]}` is neither an address nor a network such as 203.0.113.0/24"
        ) from None
    if given.ip != given.network.network_address:
        raise ValueError(
            f"`{text}` is ambiguous: write {given.ip} for that address, "
            f"or {given.network} for its whole network"
        )
    return str(given.network)
