"""What a stack's settings tell, offline, about the server that the models will meet."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from tritonup import images
from tritonup.backends import PORTABLE
from tritonup.check import hardware
from tritonup.errors import RepositoryError, SettingsError
from tritonup.repository.findings import Severity, quoted
from tritonup.sagemaker.images import choose_image
from tritonup.settings import Settings
from tritonup.settings.digitalocean import DigitalOceanSettings
from tritonup.settings.host import HostSettings
from tritonup.settings.kubernetes import KubernetesSettings
from tritonup.settings.sagemaker import SageMakerSettings

_LOCAL_RELEASE = "24.10"  # Triton 2.51, in the wheel.
# The driver in DigitalOcean's GPU image, and the last Triton release that was built for it.
_DROPLET_DRIVER, _LAST_RELEASE_FOR_IT = 580, "25.11"
_SAGEMAKER_DRIVERS = {"gpu-2": 535, "gpu-2-1": 535, "gpu-3-1": 550, "gpu-4-1": 580}
_NVIDIA_IMAGE = re.compile(r"nvcr\.io/nvidia/tritonserver:(\d\d\.\d\d)-([a-z0-9-]+)(@.*)?")
_FLAVOURS = {
    "py3": images.STANDARD.backends,
    "vllm-python-py3": images.VLLM.backends,
    "pyt-python-py3": frozenset({"python", "pytorch"}),
    "trtllm-python-py3": frozenset({"python", "tensorrtllm"}),
}
_EXAMPLES = {"identity", "repeat", "square"}  # Small backends that NVIDIA's images may have too.


@dataclass
class Target:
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

    @property
    def is_local(self) -> bool:
        return self.settings.target == "local"


def describe_target(settings: Settings, backends: Collection[str]) -> Target:
    """`backends` are those that the models need."""
    target = Target(settings)
    if isinstance(settings, SageMakerSettings):
        _sagemaker(target, settings, backends)
    elif isinstance(settings, HostSettings | KubernetesSettings):
        _host(target, settings, backends)
    elif target.is_local:
        target.portable = frozenset(PORTABLE)
        target.release, have = _LOCAL_RELEASE, sorted({"python", *PORTABLE})
        for backend in set(backends) - set(have):
            target.lacking[backend] = (
                f"It needs the `{backend}` backend, and the local Triton has only {quoted(have)}.",
                "Leave it out of `models`, or use a GPU target.",
            )
    return target


def _host(
    target: Target, settings: HostSettings | KubernetesSettings, backends: Collection[str]
) -> None:
    target.has_gpu = getattr(settings, "gpu", True)
    image = settings.image or _default_image(target, backends)
    nvidia = _NVIDIA_IMAGE.fullmatch(image)
    if nvidia and nvidia[2] in _FLAVOURS:
        target.release = nvidia[1]
        have = {*_FLAVOURS[nvidia[2]], *PORTABLE, *_EXAMPLES}
        if nvidia[2] == "py3" and nvidia[1] < "25.03":
            have.add("tensorflow")
        target.portable = frozenset(PORTABLE) - _FLAVOURS[nvidia[2]]
        target.runs_vllm = "vllm" in _FLAVOURS[nvidia[2]]
        for backend in set(backends) - have if settings.image else ():
            cause = f"It needs the `{backend}` backend, which {image} lacks."
            target.lacking[backend] = cause, "Set `image` to one that has it."
    else:
        cause = f"The backends in {image} are not known here."
        target.remarks.append(("note", "image", cause, "`pulumi up` looks once it has the image."))
    if isinstance(settings, DigitalOceanSettings):
        _droplet(target, settings, image)
    elif target.has_gpu:
        driver = images.least_driver(image)
        fix = f"The image needs driver {driver} or newer." if driver else "`pulumi up` looks."
        key, whose = ("host", "host") if isinstance(settings, HostSettings) else ("gpus", "node")
        cause = f"The {whose}'s GPU and driver are not known offline, so the fit was not judged."
        target.remarks.append(("note", key, cause, fix))


def _default_image(target: Target, backends: Collection[str]) -> str:
    for backend in set(backends) - {"vllm"}:
        try:
            images.image_for({backend, *({"vllm"} & set(backends))}, gpu=target.has_gpu)
        except RepositoryError as refusal:
            cause, _, fix = str(refusal).partition(". ")
            target.lacking[backend] = f"{cause}.", fix
    return images.image_for(set(backends) - set(target.lacking), gpu=target.has_gpu).name


def _droplet(target: Target, settings: DigitalOceanSettings, image: str) -> None:
    target.has_gpu = settings.size.startswith("gpu-")
    target.gpus = hardware.of_droplet(settings.size)
    if not target.has_gpu:
        return
    if not target.gpus:
        _unknown_machine(target, "size", settings.size)
    older = f"Set `image` to release {_LAST_RELEASE_FOR_IT}."
    if (images.least_driver(image) or 0) > _DROPLET_DRIVER:
        cause = f"{image} does not run on the droplet's driver, {_DROPLET_DRIVER}."
        target.remarks.append(("error", "image", cause, older))
    elif target.release > _LAST_RELEASE_FOR_IT:
        cause = (
            f"Release {target.release} was built for a newer driver than the droplet's "
            f"{_DROPLET_DRIVER}, and relies on CUDA's compatibility mode."
        )
        target.remarks.append(("warning", "image", cause, f"If it fails: {older}"))
    elif target.gpus and "" < target.release < "22.09":
        cause = f"Release {target.release} is older than the {target.gpus.card}."
        target.remarks.append(("warning", "image", cause, older))


def _sagemaker(target: Target, settings: SageMakerSettings, backends: Collection[str]) -> None:
    target.has_gpu = settings.instance_type.startswith(("ml.g", "ml.p"))
    target.gpus = hardware.of_instance(settings.instance_type)
    if target.has_gpu and not target.gpus:
        _unknown_machine(target, "instanceType", settings.instance_type)
    # Without `region` it comes from AWS's own settings. Nothing here depends on which it is.
    in_uri = re.search(r"\.ecr\.([a-z0-9-]+)\.", settings.image)
    try:
        image = choose_image(settings, settings.region or (in_uri[1] if in_uri else "us-east-1"))
    except SettingsError as refusal:
        cause, _, fix = str(refusal).rpartition(". ")
        target.remarks.append(("error", "image", f"{cause}." if cause else "", fix))
        return
    target.release, target.runs_vllm = image.release, not image.stock
    for backend in filter(image.lacks, backends):
        target.lacking[backend] = (
            f"It needs the `{backend}` backend, which AWS's Triton image lacks.",
            "Copy an image that has it to your own ECR repository and run `pulumi config set image "
            "URI`, as `tritonup docs sagemaker` shows, or leave the model out of `models`.",
        )
    if not image.stock:
        cause = "The backends in your own image are not known here."
        target.remarks.append(("note", "image", cause, f"It needs {quoted(sorted(backends))}."))
    if image.cuda:
        _match_driver(target, image.cuda, image.host or "")


def _match_driver(target: Target, cuda: int, host: str) -> None:
    driver = _SAGEMAKER_DRIVERS.get(host.partition("inference-")[2])
    least, newest = (images.least_driver_for_cuda(str(major)) for major in (cuda, cuda + 1))
    key, fix = "inferenceAmiVersion", "Remove `inferenceAmiVersion`, and one that suits is chosen."
    if not driver or not least:
        cause = f"The driver of `{host}` is not known here."
        target.remarks.append(("note", key, cause, f"It must run CUDA {cuda}."))
    elif driver < least:
        cause = f"The image's CUDA {cuda} needs driver {least}, and `{host}` has {driver}."
        target.remarks.append(("error", key, cause, fix))
    elif newest and driver >= newest:
        cause = f"Images with CUDA {cuda} have been seen to hang on the driver of `{host}`."
        target.remarks.append(("warning", key, cause, fix))
    if target.gpus and cuda >= 13 and float(target.gpus.capability) < 7.5:
        cause = f"The image's CUDA {cuda} does not support the {target.gpus.card}."
        target.remarks.append(("error", "instanceType", cause, "Use ml.g4dn or a newer family."))


def _unknown_machine(target: Target, key: str, name: str) -> None:
    cause = f"The GPU of `{name}` is not known here, so the fit was not judged."
    target.remarks.append(("note", key, cause, "Compare its memory with the models' size."))
