"""A computer's main memory, and what its processor means for the portable engine."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_PROCESSOR = Path("/proc/cpuinfo")
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Computer:
    """By default a server of which nothing is known, taken to be an x86 without bfloat16."""

    name: str = "the server"
    memory: int = 0
    """0 if it is not known."""
    swap: int = 0
    has_bfloat16: bool | None = None
    """Whether its processor has AVX-512 BF16, if that is known."""
    is_x86: bool = True
    """With AVX2 or better, on which the engine copies the weights into faster layouts."""


def this_computer() -> Computer:
    flags: list[str] = []
    memory = psutil.virtual_memory().total
    with suppress(OSError):
        flags = _PROCESSOR.read_text().partition("\n\n")[0].split()
    with suppress(OSError, ValueError):  # Without a limit it says "max".
        memory = min(memory, int(_CONTAINER_LIMIT.read_text()))
    swap = psutil.swap_memory().total
    return Computer("this computer", memory, swap, "avx512_bf16" in flags, "avx2" in flags)
