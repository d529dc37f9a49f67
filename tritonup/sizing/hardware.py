"""The GPUs that the clouds rent."""

from dataclasses import dataclass

MIB, GIB = 2**20, 2**30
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


def gpus_named(card: str, count: int) -> Gpus | None:
    if card not in _CARDS:
        return None
    capability, gib = _CARDS[card]
    return Gpus(card, count, capability, int(gib * GIB))


def in_gib(size: int) -> str:
    return f"{min(size, 2**70) / GIB:,.1f} GiB"


@dataclass(frozen=True)
class Machine:
    """A size that a cloud rents, at its list price."""

    name: str
    gpus: Gpus
    hourly_usd: float


@dataclass(frozen=True)
class Catalogue:
    """A cloud's machines with GPUs."""

    title: str
    setting: str
    """The key with which a stack chooses one."""
    machines: tuple[Machine, ...]
    priced_in: str = ""
    """Where the prices hold, if not everywhere."""
    has_vllm: bool = True
    """Whether its default image serves language models."""
