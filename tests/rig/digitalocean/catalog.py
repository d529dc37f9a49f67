"""What the stand-in DigitalOcean has on offer."""

REGIONS = ("ams3", "atl1", "fra1", "nyc2", "nyc3", "sfo3", "tor1")
NVIDIA_IMAGES = ("gpu-h100x1-base", "gpu-h100x8-base")
IMAGES = (*NVIDIA_IMAGES, "gpu-amd-base", "ubuntu-22-04-x64", "ubuntu-24-04-x64", "debian-12-x64")

# Slug, model, VRAM GiB, vCPUs, RAM GiB, boot GiB, scratch GiB, dollars an hour, regions.
_GPUS = (
    ("gpu-4000adax1-20gb", "nvidia_rtx4000_ada", 20, 8, 32, 500, 0, 0.76, "tor1"),
    ("gpu-6000adax1-48gb", "nvidia_rtx6000_ada", 48, 8, 64, 500, 0, 1.57, "tor1"),
    ("gpu-l40sx1-48gb", "nvidia_l40s", 48, 8, 64, 500, 0, 1.57, "tor1"),
    ("gpu-mi300x1-192gb", "amd_mi300x", 192, 20, 240, 720, 5120, 1.99, "atl1"),
    ("gpu-h100x1-80gb", "nvidia_h100", 80, 20, 240, 720, 5120, 4.41, "ams3 nyc2 tor1"),
    ("gpu-h200x1-141gb", "nvidia_h200", 141, 24, 240, 720, 5120, 4.47, "atl1 nyc2"),
    ("gpu-h100x8-640gb", "nvidia_h100", 640, 160, 1920, 2046, 40960, 35.28, ""),
    ("gpu-h200x8-1128gb", "nvidia_h200", 1128, 192, 1920, 2046, 40960, 35.76, ""),
)


def _size(slug, vcpus, memory, disks, hourly, hours, regions):
    return {
        "slug": slug,
        "memory": memory * 1024,
        "vcpus": vcpus,
        "disk": next(iter(disks.values())),
        "transfer": 10.0,
        "price_hourly": hourly,
        "price_monthly": round(hourly * hours, 2),
        "regions": list(regions),
        "available": True,
        "disk_info": [
            {"type": kind, "size": {"amount": amount, "unit": "gib"}}
            for kind, amount in disks.items()
            if amount
        ],
    }


def sizes() -> dict[str, dict]:
    """The CPU sizes come first, and are enough to push every GPU off the first page."""
    found = [
        _size(
            f"s-{cpus}vcpu-{ram}gb{kind}",
            cpus,
            ram,
            {"local": 25 * ram},
            ram * 9 / 1000,
            672,
            REGIONS,
        )
        for cpus, ram in ((1, 1), (1, 2), (2, 2), (2, 4), (4, 8), (8, 16), (8, 32))
        for kind in ("", "-amd", "-intel")
    ]
    for slug, model, vram, vcpus, ram, boot, scratch, hourly, regions in _GPUS:
        disks = {"local": boot, "scratch": scratch}
        gpus = {"count": 8 if "x8-" in slug else 1, "model": model}
        gpus["vram"] = {"amount": vram, "unit": "gib"}
        found.append(
            _size(slug, vcpus, ram, disks, hourly, 744, regions.split()) | {"gpu_info": gpus}
        )
    return {size["slug"]: size for size in found}
