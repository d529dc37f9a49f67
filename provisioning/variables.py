"""Deliver the `env` setting to a container, as a file that its shell reads."""

import shlex
from collections.abc import Mapping

from tritonup.errors import SettingsError

_MOST_BYTES_EACH = 128 * 1024 - 1  # Linux's limit on one `NAME=value`.
_MOST_BYTES = 1024 * 1024
_RESERVED = {
    "NVIDIA_VISIBLE_DEVICES": "is read before the container starts. "
    "Choose GPUs with CUDA_VISIBLE_DEVICES",
    "OPTIND": "belongs to the shell that starts Triton. Choose another name",
}


def require_deliverable(env: Mapping[str, str]) -> None:
    """Refuse variables with which Triton would not start, or which would have no effect."""
    total = 0
    for name, value in env.items():
        if name in _RESERVED:
            raise SettingsError(f"`env.{name}` {_RESERVED[name]}.")
        try:
            size = len(f"{name}={value}".encode())
        except UnicodeEncodeError:
            raise SettingsError(f"`env.{name}` is not valid text. Encode it as Base64.") from None
        total += size
        if size > _MOST_BYTES_EACH or total > _MOST_BYTES:
            raise SettingsError(
                f"`env.{name}` is too long: the limits are 128 KiB for one variable and 1 MiB for "
                "all. Put the data in a file in the model's folder."
            )


def env_file(env: Mapping[str, str]) -> str:
    """Shell text that exports `env`. Unlike Docker's own format, it can carry line breaks."""
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in sorted(env.items()))
