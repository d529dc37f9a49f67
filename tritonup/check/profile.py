"""What a stack's settings tell, offline, about the server that the models will meet."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from packaging.utils import canonicalize_name
from pydantic import ByteSize, TypeAdapter

from tritonup import images
from tritonup.backends import PORTABLE
from tritonup.backends.served.engine.settings import BACKEND
from tritonup.check.image_contents import packages_of, python_of
from tritonup.check.package_names import Supply, supply_of
from tritonup.errors import RepositoryError
from tritonup.repository.findings import Severity
from tritonup.settings import Settings
from tritonup.settings.host import HostSettings
from tritonup.sizing import hardware
from tritonup.sizing.computer import Computer
from tritonup.targets import TARGETS

_NVIDIA_IMAGE = re.compile(r"nvcr\.io/nvidia/tritonserver:(\d\d\.\d\d)-([a-z0-9-]+)(@.*)?")
_FLAVOURS = {
    "py3": images.STANDARD.backends,
    "vllm-python-py3": images.VLLM.backends,
    "pyt-python-py3": frozenset({"python", "pytorch"}),
    "trtllm-python-py3": frozenset({"python", "tensorrtllm"}),
}
_EXAMPLES = {"identity", "repeat", "square"}  # Small backends that NVIDIA's images may have too.


@dataclass
class ServerProfile:
    """Whatever cannot be told stays at its default."""

    settings: Settings
    release: str = ""
    """NVIDIA's `yy.mm`."""
    has_gpu: bool = True
    gpus: hardware.Gpus | None = None
    runs_vllm: bool = False
    """Whether vLLM itself serves the `vllm` models, and not the portable backend."""
    portable: frozenset[str] = frozenset()
    """The backends that tritonup supplies."""
    lacking: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The cause and the fix for each backend that is missing."""
    remarks: list[tuple[Severity, str, str, str]] = field(default_factory=list)
    """Findings about a setting: the severity, its key, the cause and the fix."""
    check_requirement: Callable[[str], object] | None = None
    """Raises `DeployError` for a line of a requirements file that cannot be installed there."""
    moves_gpu_instances: bool = True
    """Whether a KIND_GPU instance runs on the CPU of a machine that has no GPU."""
    pulls_nvidia_images: bool = True
    other_gpus: tuple[hardware.Gpus, ...] = ()
    """Those of the sizes that may be rented in place of the first."""
    pythons: tuple[str, ...] = ()
    """The version of its Python, or each that it may be."""
    packages: Supply | None = None
    """The modules that it has before any requirement is installed."""
    shares_packages: bool = True
    """Whether a model without requirements sees those of the others."""
    installs_system_packages: bool = False
    models_folder: str = ""
    """Where it keeps the repository, if users can count on that."""
    one_caller: bool = False
    """Whether code can call another model only where clients can call just one."""
    computer: Computer = field(default_factory=Computer)

    @property
    def is_local(self) -> bool:
        return self.settings.on_this_computer

    def describe_contents(self, flavour: str, pins: Collection[str] = ()) -> None:
        """For NVIDIA's image of `release`, with these packages added."""
        self.pythons = self.pythons or tuple(filter(None, [python_of(self.release, flavour)]))
        if own := packages_of(self.release, flavour):
            self.packages = own | supply_of(canonicalize_name(p.partition("=")[0]) for p in pins)

    def note_unknown_machine(self, key: str, name: str) -> None:
        cause = f"tritonup does not know the GPU of `{name}`, so it cannot tell if the models fit."
        self.remarks.append(("note", key, cause, "Compare its memory with the models' size."))


def profile_for(settings: Settings, backends: Collection[str]) -> ServerProfile:
    """`backends` are those that the models need."""
    profile = ServerProfile(settings)
    resolve_name(TARGETS[settings.target].profile)(profile, settings, backends)
    return profile


def describe_unknown_host(profile: ServerProfile, settings: Any, backends: Collection[str]) -> None:
    """For NVIDIA's image on a machine whose GPU the settings do not name."""
    profile.has_gpu = getattr(settings, "gpu", True)
    if limit := getattr(settings, "memory", None):
        profile.computer = Computer("the pod", TypeAdapter(ByteSize).validate_python(f"{limit}B"))
    driver = images.least_driver(describe_image(profile, settings.image, backends))
    if profile.has_gpu:
        fix = f"The image needs driver {driver} or newer." if driver else "`pulumi up` checks them."
        cause = (
            "tritonup cannot see the GPU and driver offline, so it cannot tell if the models fit."
        )
        profile.remarks.append(
            ("note", "host" if hasattr(settings, "host") else "gpus", cause, fix)
        )


def describe_image(profile: ServerProfile, chosen: str | None, backends: Collection[str]) -> str:
    """Returns the image's name, which is NVIDIA's unless the user has `chosen` one."""
    image = chosen or _default_image(profile, backends)
    if isinstance(profile.settings, HostSettings):
        profile.installs_system_packages, profile.models_folder = True, "/models"
    nvidia = _NVIDIA_IMAGE.fullmatch(image)
    if nvidia and nvidia[2] in _FLAVOURS:
        profile.release = nvidia[1]
        profile.describe_contents(nvidia[2])
        have = {*_FLAVOURS[nvidia[2]], *PORTABLE, *_EXAMPLES}
        if nvidia[2] == "py3" and nvidia[1] < "25.03":
            have.add("tensorflow")
        profile.portable = frozenset(PORTABLE) - _FLAVOURS[nvidia[2]]
        profile.runs_vllm = "vllm" in _FLAVOURS[nvidia[2]]
        for backend in set(backends) - have if chosen else ():
            cause = f"It needs the `{backend}` backend, which {image} lacks."
            profile.lacking[backend] = cause, "Set `image` to one that has it."
    else:
        profile.portable = frozenset({BACKEND})  # No image has it.
        cause = f"tritonup cannot tell offline which backends {image} has."
        profile.remarks.append(("note", "image", cause, "`pulumi up` checks them after the pull."))
    return image


def _default_image(profile: ServerProfile, backends: Collection[str]) -> str:
    for backend in set(backends) - {"vllm"}:
        try:
            images.image_for({backend, *({"vllm"} & set(backends))}, gpu=profile.has_gpu)
        except RepositoryError as refusal:
            cause, _, fix = str(refusal).partition(". ")
            profile.lacking[backend] = f"{cause}.", fix
    return images.image_for(set(backends) - set(profile.lacking), gpu=profile.has_gpu).name
