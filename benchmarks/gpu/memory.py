"""The GPU's memory: what each model takes, and what happens when none is left."""

import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MIB = 2**20
_FILL = """
import sys, torch
held = [torch.empty(max(torch.cuda.mem_get_info()[0] - 2**26, 0), dtype=torch.uint8, device="cuda")]
print(flush=True)
sys.stdin.read()
"""


def card() -> tuple[str, int]:
    """The first GPU's name and bytes."""
    name, mebibytes = _ask("--query-gpu=name,memory.total")[0]
    return name, int(mebibytes) * MIB


def used_by_model() -> Counter[str]:
    """A model's process has the model's folder in its command line."""
    used: Counter[str] = Counter()
    for pid, mebibytes in _ask("--query-compute-apps=pid,used_memory"):
        with suppress(OSError, ValueError):
            command = Path(f"/proc/{pid}/cmdline").read_text()
            if "/staged/" in command and "python_backend_stub" in command:
                used[command.partition("/staged/")[2].partition("/")[0]] += int(mebibytes) * MIB
    return used


@contextmanager
def filled(python: Path) -> Iterator[None]:
    """Another process holds all of the GPU's free memory."""
    with subprocess.Popen(
        [python, "-c", _FILL], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as p:
        assert p.stdout and p.stdout.readline(), "The GPU's memory could not be filled."
        yield


def _ask(query: str) -> list[list[str]]:
    command = ["nvidia-smi", "--id=0", query, "--format=csv,noheader,nounits"]
    lines = subprocess.check_output(command, text=True, timeout=60).splitlines()
    return [line.split(", ") for line in lines]
