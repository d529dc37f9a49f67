"""The GPUs behind the clouds' names for their machines."""

import re
from dataclasses import dataclass

from tritonup.prices import DROPLET_SIZES

GIB = 2**30
# The compute capability, and the GiB that the driver reports, rounded up.
_CARDS = {
    "V100": ("7.0", 16),
    "T4": ("7.5", 15),
    "A100": ("8.0", 40),
    "A100 80 GB": ("8.0", 80),
    "A10G": ("8.6", 22.5),
    "L4": ("8.9", 22.5),
    "L40S": ("8.9", 45),
    "RTX 4000 Ada": ("8.9", 20),
    "RTX 6000 Ada": ("8.9", 48),
    "H100": ("9.0", 80),
    "H200": ("9.0", 141),
}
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


@dataclass(frozen=True)
class Gpus:
    """A machine's GPUs, which are all alike."""

    card: str
    count: int
    capability: str
    bytes_each: int

    @property
    def has_bfloat16(self) -> bool:
        return float(self.capability) >= 8


def of_droplet(slug: str) -> Gpus | None:
    size = DROPLET_SIZES.get(slug)
    return _gpus(size.gpu, size.count) if size and size.gpu in _CARDS else None


def of_instance(instance_type: str) -> Gpus | None:
    parts = re.fullmatch(r"ml\.(\w+)\.(\d*xlarge)", instance_type)
    if not parts or parts[1] not in _FAMILIES:
        return None
    card, counts = _FAMILIES[parts[1]]
    return _gpus(card, counts.get(parts[2], 1))


def _gpus(card: str, count: int) -> Gpus:
    capability, gib = _CARDS[card]
    return Gpus(card, count, capability, int(gib * GIB))


def in_gib(size: int) -> str:
    return f"{min(size, 2**70) / GIB:,.1f} GiB"
