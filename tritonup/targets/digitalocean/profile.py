"""What `check` knows of a droplet: its GPUs and its driver."""

from collections.abc import Collection

from tritonup import images
from tritonup.check.profile import ServerProfile, describe_image
from tritonup.sizing.hardware import Catalogue, Gpus, Machine, gpus_named
from tritonup.targets.digitalocean.prices import DROPLET_SIZES
from tritonup.targets.digitalocean.settings import DigitalOceanSettings

# The driver in DigitalOcean's GPU image, and the last Triton release that was built for it.
_DROPLET_DRIVER, _LAST_RELEASE_FOR_IT = 580, "25.11"


def describe(
    profile: ServerProfile, settings: DigitalOceanSettings, backends: Collection[str]
) -> None:
    image = describe_image(profile, settings.image, backends)
    profile.has_gpu = settings.size.startswith("gpu-")
    if not profile.has_gpu:
        return
    known = [gpus for size in settings.sizes if (gpus := gpus_of(size))]
    profile.gpus, profile.other_gpus = next(iter(known), None), tuple(known[1:])
    for size in settings.sizes:
        if not gpus_of(size):
            profile.note_unknown_machine("size", size)
    older = f"Set `image` to release {_LAST_RELEASE_FOR_IT}."
    if (images.least_driver(image) or 0) > _DROPLET_DRIVER:
        cause = f"{image} does not run on the droplet's driver, {_DROPLET_DRIVER}."
        profile.remarks.append(("error", "image", cause, older))
    elif profile.release > _LAST_RELEASE_FOR_IT:
        cause = (
            f"Release {profile.release} was built for a newer driver than the droplet's "
            f"{_DROPLET_DRIVER}, and relies on CUDA's compatibility mode."
        )
        profile.remarks.append(("warning", "image", cause, f"If it fails: {older}"))
    elif profile.gpus and "" < profile.release < "22.09":
        cause = f"Release {profile.release} is older than the {profile.gpus.card}."
        profile.remarks.append(("warning", "image", cause, older))


def gpus_of(slug: str) -> Gpus | None:
    size = DROPLET_SIZES.get(slug)
    return gpus_named(size.gpu, size.count) if size else None


def machines() -> Catalogue:
    sizes = (
        Machine(slug, gpus, size.hourly_usd)
        for slug, size in DROPLET_SIZES.items()
        if (gpus := gpus_of(slug))
    )
    return Catalogue("DigitalOcean", "size", tuple(sizes))
