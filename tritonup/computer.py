"""Whether NVIDIA's Triton wheel runs here. Standard library only: `make up` asks this first."""

import platform
import sys

from tritonup.errors import DeployError

_GLIBC = (2, 35)
_MACHINES = ("x86_64", "aarch64")


def obstacle(system: str, machine: str, libc: tuple[str, str]) -> str | None:
    """What keeps the wheel from running on such a computer, in words; else `None`."""
    if system != "Linux":
        return "macOS" if system == "Darwin" else system
    if machine not in _MACHINES:
        return f"Linux on {machine}"
    name, version = libc
    if name != "glibc":
        return "Linux without glibc"
    if tuple(int(part) for part in version.split(".")[:2]) < _GLIBC:
        return f"Linux with glibc {version}"
    return None


def this_computer() -> str | None:
    """The `obstacle` here."""
    return obstacle(platform.system(), platform.machine(), platform.libc_ver())


def require_support() -> None:
    """Raise `DeployError` where the local target cannot work."""
    if found := this_computer():
        raise DeployError(
            f"The `local` target cannot run here: this is {found}, and NVIDIA's Triton wheel needs "
            f"Linux on x86-64 or ARM64 with glibc {_GLIBC[0]}.{_GLIBC[1]} or newer.\n"
            "The targets `digitalocean` (stack do-gpu), `sagemaker` and `ssh` do not need that "
            "wheel. In a checkout, `make setup` prepares for them; the README has the guides."
        )


if __name__ == "__main__":
    try:
        require_support()
    except DeployError as error:
        sys.exit(f"error: {error}")
