"""Decide from a host's facts what it still needs, or refuse it. Nothing here touches a host."""

from collections.abc import Mapping
from dataclasses import dataclass

from provisioning import layout
from provisioning.facts import FILE_HASH_LENGTH, Facts
from tritonup import images
from tritonup.errors import DeployError

_GB = 10**9
_SPARE_BYTES = _GB // 2
# What a host may lack: the package that brings it.
_PACKAGES = {
    "ca-certificates": "ca-certificates",
    "curl": "curl",
    "docker": "docker.io",
    "nginx": "nginx",
    "python3": "python3",
    "rsync": "rsync",
}


@dataclass(frozen=True)
class Needs:
    """What a deployment asks of its host."""

    image: str
    gpu: bool
    rented: bool
    port: int
    toolkit_repository: str
    file_sizes: Mapping[str, int]
    """The release's files, by hash."""
    front: bool = False


@dataclass(frozen=True)
class DriverHeld:
    """No upgrade, attended or not, replaces the libraries of the loaded driver."""

    packages: tuple[str, ...]


@dataclass(frozen=True)
class NginxMasked:
    """The distribution's nginx service cannot start while it is being installed."""


@dataclass(frozen=True)
class Installed:
    """These packages are there, and none of the `protected` ones has changed."""

    packages: tuple[str, ...]
    protected: tuple[str, ...]


@dataclass(frozen=True)
class NginxDisabled:
    """The nginx service that we installed is off, and is the user's to turn on."""


@dataclass(frozen=True)
class ToolkitSourceAdded:
    """apt knows the NVIDIA container toolkit's repository and its key."""

    repository: str


@dataclass(frozen=True)
class DockerRunning:
    """The Docker daemon answers."""


@dataclass(frozen=True)
class RuntimeRegistered:
    """Docker knows the `nvidia` runtime."""


Step = (
    DriverHeld
    | NginxMasked
    | Installed
    | NginxDisabled
    | ToolkitSourceAdded
    | DockerRunning
    | RuntimeRegistered
)


def plan(facts: Facts, needs: Needs, *, downloading: bool = False) -> list[Step]:
    """The steps that are still needed. Raises `DeployError` for a host that cannot serve.

    On a host that is `downloading` already, the room for that is not counted a second time.
    """
    _require_system(facts)
    if needs.gpu:
        require_driver(facts, needs.image, images.least_driver(needs.image), rented=needs.rented)
    _require_ports(facts, needs)
    if "docker" in facts.has and "running-docker" not in facts.has:
        return [DockerRunning()]  # Only then can it tell its images, runtimes and disk.
    if not downloading:
        _require_disk(facts, needs)

    steps: list[Step] = []
    unheld = tuple(name for name in facts.driver_packages if name not in facts.held_packages)
    # On the user's own host, a hold would get in the way of their kernel updates.
    if needs.rented and unheld:
        steps.append(DriverHeld(unheld))
    missing = tuple(package for thing, package in _PACKAGES.items() if thing not in facts.has)
    if "nginx" in missing:
        steps.append(NginxMasked())
    if missing:
        steps.append(Installed(missing, facts.driver_packages))
    if "nginx" in missing or "masked-nginx" in facts.has:
        steps.append(NginxDisabled())
    if "docker.io" in missing:
        steps.append(DockerRunning())
    if needs.gpu and "nvidia-container-runtime" not in facts.has:
        if not facts.has_toolkit_source:
            steps.append(ToolkitSourceAdded(needs.toolkit_repository))
        steps.append(Installed(("nvidia-container-toolkit",), facts.driver_packages))
    if needs.gpu and "nvidia" not in facts.runtimes:
        steps.append(RuntimeRegistered())
    return steps


def require_driver(facts: Facts, image: str, least: int | None, *, rented: bool) -> None:
    """Refuse a host whose driver is missing, broken or older than the branch `least`."""
    if "mismatch" in facts.driver_error:
        raise DeployError(
            "The host's NVIDIA driver was upgraded while it was loaded "
            f"({facts.driver_error}). Reboot the host, and run `pulumi up` again."
        )
    if not facts.driver:
        said = facts.driver_error if "nvidia-smi" in facts.has else "there is no `nvidia-smi`"
        advice = (
            "Run `pulumi destroy` to stop the bill, and choose a size with an NVIDIA GPU."
            if rented
            else f"Install driver {least or 580} or newer and reboot, or serve on the CPU with "
            "`pulumi config set gpu false`."
        )
        raise DeployError(f"The host has no working NVIDIA driver ({said}). {advice}")
    if least and int(facts.driver.split(".")[0]) < least:
        raise DeployError(
            f"The host's NVIDIA driver is {facts.driver}, and {image} needs {least} or newer. "
            "Upgrade the driver and reboot, or set `image` to an older release: "
            "those before 25.08 run on driver 525."
        )


def _require_system(facts: Facts) -> None:
    if not {"apt-get", "systemd"} <= facts.has:
        raise DeployError(
            f"The host runs {facts.system}. Use one with Ubuntu or Debian, booted by systemd."
        )
    if "docker" in facts.has and "docker.service" not in facts.has:
        raise DeployError(
            "The host has a `docker` command but no usable docker.service, as with the snap, "
            "Podman or a masked service. Install Docker there with `apt-get install docker.io`."
        )


def _require_ports(facts: Facts, needs: Needs) -> None:
    if taken := facts.taken_ports & set(range(needs.port, needs.port + 3)):
        raise DeployError(
            f"Something else listens on port {min(taken)} of the host. Stop it, or choose "
            "three other ports with `pulumi config set port FIRST`."
        )
    if needs.front and layout.FRONT_PORT in facts.taken_ports:
        raise DeployError(
            f"Something else listens on port {layout.FRONT_PORT} of the host, which the OpenAI "
            "front needs on loopback. Stop it, or set `openai` to false."
        )
    if taken := facts.taken_ports & set(layout.TRITON_PORTS):
        raise DeployError(
            f"Something else listens on port {min(taken)} of the host, which Triton needs on "
            "loopback. Stop it, or move it to another port."
        )


def _require_disk(facts: Facts, needs: Needs) -> None:
    new_bytes = sum(
        size for key, size in needs.file_sizes.items() if key[:FILE_HASH_LENGTH] not in facts.files
    )
    new_bytes = max(0, new_bytes - facts.partial_bytes)
    image_bytes = 0 if "image" in facts.has else images.disk_bytes(needs.image)
    wants = [
        (facts.image_disk, image_bytes, f"the image {needs.image}"),
        # With nothing to copy, a full disk must not keep `up` from mending or rotating.
        (facts.release_disk, new_bytes and new_bytes + _SPARE_BYTES, "the models"),
    ]
    for disk, _, _ in wants:
        shared = [
            (size, what) for other, size, what in wants if size and other.device == disk.device
        ]
        if (total := sum(size for size, _ in shared)) > disk.free_bytes:
            raise DeployError(
                f"The host has {disk.free_bytes / _GB:.1f} GB of disk free, and needs "
                f"{total / _GB:.1f} GB for {' and '.join(what for _, what in shared)}. "
                "Make room (`docker system df` shows what Docker holds), or use a larger disk."
            )
