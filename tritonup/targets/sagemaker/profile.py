"""What `check` knows of an endpoint: its image, its GPUs and its driver."""

import re
from collections.abc import Collection

from tritonup import images
from tritonup.backends.served.engine.settings import BACKEND
from tritonup.check.profile import ServerProfile
from tritonup.errors import SettingsError
from tritonup.repository.findings import quoted
from tritonup.sizing.hardware import Catalogue, Gpus, Machine, gpus_named
from tritonup.targets.sagemaker.images import choose_image
from tritonup.targets.sagemaker.price_table import ROUGHLY, US_EAST
from tritonup.targets.sagemaker.settings import SageMakerSettings

_DRIVERS = {"gpu-2": 535, "gpu-2-1": 535, "gpu-3-1": 550, "gpu-4-1": 580}
_G_COUNTS = {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}
_FAMILIES = {
    "g4dn": ("T4", _G_COUNTS),
    "g5": ("A10G", _G_COUNTS),
    "g6": ("L4", _G_COUNTS),
    "g6e": ("L40S", _G_COUNTS),
    "p3": ("V100", {"8xlarge": 4, "16xlarge": 8}),
    "p4d": ("A100", {"24xlarge": 8}),
    "p4de": ("A100 80 GB", {"24xlarge": 8}),
    "p5": ("H100", {"48xlarge": 8}),
    "p5e": ("H200", {"48xlarge": 8}),
    "p5en": ("H200", {"48xlarge": 8}),
}


def describe(
    profile: ServerProfile, settings: SageMakerSettings, backends: Collection[str]
) -> None:
    profile.moves_gpu_instances = profile.pulls_nvidia_images = False
    profile.has_gpu = settings.instance_type.startswith(("ml.g", "ml.p"))
    profile.gpus = gpus_of(settings.instance_type)
    if profile.has_gpu and not profile.gpus:
        profile.note_unknown_machine("instanceType", settings.instance_type)
    # Without `region` it comes from AWS's own settings. Nothing here depends on which it is.
    in_uri = re.search(r"\.ecr\.([a-z0-9-]+)\.", settings.image)
    try:
        image = choose_image(settings, settings.region or (in_uri[1] if in_uri else "us-east-1"))
    except SettingsError as refusal:
        cause, _, fix = str(refusal).rpartition(". ")
        profile.remarks.append(("error", "image", f"{cause}." if cause else "", fix))
        return
    profile.release, profile.runs_vllm = image.release, not image.stock
    profile.one_caller, profile.shares_packages = True, False
    profile.models_folder = "/opt/ml/model"
    if image.stock or settings.image_python:
        profile.pythons = (image.python,)
    if image.stock:
        profile.describe_contents("py3", image.packages)
    profile.portable = frozenset({BACKEND})  # It travels with the models.
    backends = set(backends) - profile.portable
    for backend in filter(image.lacks, backends):
        profile.lacking[backend] = (
            f"It needs the `{backend}` backend, which AWS's Triton image lacks.",
            "Copy an image that has it to your own ECR repository and run `pulumi config set image "
            "URI`, as `tritonup docs sagemaker` shows, or leave the model out of `models`.",
        )
    if backends and not image.stock:
        cause = "The backends in your own image are not known here."
        profile.remarks.append(("note", "image", cause, f"It needs {quoted(sorted(backends))}."))
    if image.cuda:
        _match_driver(profile, image.cuda, image.host or "")


def _match_driver(profile: ServerProfile, cuda: int, host: str) -> None:
    driver = _DRIVERS.get(host.partition("inference-")[2])
    least, newest = (images.least_driver_for_cuda(str(major)) for major in (cuda, cuda + 1))
    key, fix = "inferenceAmiVersion", "Remove `inferenceAmiVersion`, and one that suits is chosen."
    if not driver or not least:
        cause = f"The driver of `{host}` is not known here."
        profile.remarks.append(("note", key, cause, f"It must run CUDA {cuda}."))
    elif driver < least:
        cause = f"The image's CUDA {cuda} needs driver {least}, and `{host}` has {driver}."
        profile.remarks.append(("error", key, cause, fix))
    elif newest and driver >= newest:
        cause = f"Images with CUDA {cuda} have been seen to hang on the driver of `{host}`."
        profile.remarks.append(("warning", key, cause, fix))


def gpus_of(instance_type: str) -> Gpus | None:
    parts = re.fullmatch(r"ml\.(\w+)\.(\d*xlarge)", instance_type)
    if not parts or parts[1] not in _FAMILIES:
        return None
    card, counts = _FAMILIES[parts[1]]
    return gpus_named(card, counts.get(parts[2], 1))


def machines() -> Catalogue:
    types = (
        Machine(name, gpus, hourly_usd)
        for name, hourly_usd in (US_EAST | ROUGHLY).items()
        if (gpus := gpus_of(name))
    )
    return Catalogue("SageMaker", "instanceType", tuple(types), "US East", has_vllm=False)
