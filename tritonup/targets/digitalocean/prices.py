"""DigitalOcean's GPU sizes, for when its API cannot be asked."""

from collections.abc import Mapping
from dataclasses import dataclass

from tritonup.targets.digitalocean import CLOUD

PRICES_DATED = "2026-10-08"
HOURS_A_MONTH = CLOUD.hours_a_month


@dataclass(frozen=True)
class DropletSize:
    """One size, at its on-demand price."""

    vendor: str
    gpu: str
    count: int
    vram_gb: int
    """Of all its GPUs together."""
    hourly_usd: float
    regions: tuple[str, ...]
    """Where it is usually in stock."""


DROPLET_SIZES: Mapping[str, DropletSize] = {
    "gpu-4000adax1-20gb": DropletSize("nvidia", "RTX 4000 Ada", 1, 20, 0.76, ("tor1",)),
    "gpu-6000adax1-48gb": DropletSize("nvidia", "RTX 6000 Ada", 1, 48, 1.57, ("tor1",)),
    "gpu-l40sx1-48gb": DropletSize("nvidia", "L40S", 1, 48, 1.57, ("tor1",)),
    "gpu-h100x1-80gb": DropletSize("nvidia", "H100", 1, 80, 4.41, ("tor1", "nyc2", "ams3")),
    "gpu-h200x1-141gb": DropletSize("nvidia", "H200", 1, 141, 4.47, ("nyc2", "atl1")),
    "gpu-h100x8-640gb": DropletSize("nvidia", "H100", 8, 640, 35.28, ()),
    "gpu-h200x8-1128gb": DropletSize("nvidia", "H200", 8, 1128, 35.76, ()),
}
