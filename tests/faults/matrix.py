"""Which fault is injected at which phase, and why the other pairs are not."""

import random
from dataclasses import dataclass

FAULTS = (
    *("killed", "orphaned", "second-up", "link-cut", "link-silent", "reboot", "disk-full"),
    *("apt-lock", "pull-fails", "corruption", "triton-killed", "api-429", "api-500"),
)
PHASES = {
    "first": ("access", "droplet", "arm", "install", "pull", "sync", "load", "prove"),
    "update": ("refresh", "retag", "pull", "sync", "load", "prove", "restart"),
}
# The user gives up after the fault, while the cloud may hold more than the state does.
GIVING_UP = ("destroy", "reap")

_ON_HOST = ("link-cut", "link-silent", "reboot", "disk-full", "apt-lock", "triton-killed")
_CLOUD_ONLY = ("access", "droplet", "retag")


@dataclass(frozen=True)
class Cell:
    scenario: str
    phase: str
    fault: str

    def __str__(self):
        return f"{self.scenario}/{self.phase}/{self.fault}"

    @property
    def waits_out_a_timeout(self):
        """Of the product's or of Docker's, which takes a minute or more."""
        silence = self.fault in ("link-silent", "pull-fails")
        return silence or (self.fault == "api-500" and self.phase in ("arm", "refresh"))


def why_not(cell: Cell) -> str | None:
    """The reason for which a pair makes no sense, or None."""
    first, phase, fault = cell.scenario == "first", cell.phase, cell.fault
    if fault in _ON_HOST and phase in _CLOUD_ONLY:
        return "no host"
    if fault == "orphaned" and phase in (*_CLOUD_ONLY, "refresh"):
        return "no orphan"
    if fault.startswith("api-") and phase not in (*_CLOUD_ONLY, "arm", "refresh"):
        return "no API call"
    if fault == "apt-lock" and phase not in ("arm", "install", "refresh"):
        return "no apt"
    if fault == "pull-fails" and phase != "pull":
        return "no pull"
    if fault == "corruption" and phase != "sync":
        return "no transfer"
    if fault == "triton-killed" and first and phase not in ("load", "prove"):
        return "no Triton"
    return None


def pairs() -> list[Cell]:
    return [
        Cell(scenario, phase, fault)
        for scenario, phases in PHASES.items()
        for phase in phases
        for fault in FAULTS
    ]


def cells() -> list[Cell]:
    given_up = [
        Cell(scenario, phase, fault)
        for scenario in GIVING_UP
        for phase in ("access", "droplet", "arm")
        for fault in ("killed", "api-500")
    ]
    return [cell for cell in pairs() if not why_not(cell)] + given_up


def sample(seed: int, **counts: int) -> list[Cell]:
    """So many quick cells of each scenario, each with another fault."""
    shuffled = [cell for cell in cells() if not cell.waits_out_a_timeout]
    random.Random(seed).shuffle(shuffled)
    chosen = {}
    for scenario, count in counts.items():
        fresh = {c.fault: c for c in shuffled if c.scenario == scenario and c.fault not in chosen}
        chosen |= list(fresh.items())[:count]
    return list(chosen.values())
