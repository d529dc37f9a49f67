"""What `check` knows of the Triton in NVIDIA's wheel."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache

from tritonup.backends import PORTABLE
from tritonup.check.package_names import Supply
from tritonup.check.profile import ServerProfile
from tritonup.commands import run
from tritonup.errors import DeployError
from tritonup.repository.findings import quoted
from tritonup.sizing.computer import this_computer
from tritonup.sizing.hardware import MIB, Gpus
from tritonup.targets.local.environment import plan_environment
from tritonup.targets.local.interpreter import likely_versions
from tritonup.targets.local.runtime import has_gpu

_QUERY = ["nvidia-smi", "--query-gpu=name,compute_cap,memory.total", "--format=csv,noheader"]
_CARD = re.compile(r"^(?:NVIDIA )?(.+), ([0-9]+\.[0-9]), ([0-9]+) MiB$", re.MULTILINE)


def describe(profile: ServerProfile, settings: object, backends: Collection[str]) -> None:
    profile.release, profile.portable = "24.10", frozenset(PORTABLE)  # Triton 2.51.
    profile.check_requirement = lambda line: plan_environment([line])
    profile.pythons, profile.packages = likely_versions(), Supply(frozenset({"numpy"}))
    profile.computer, profile.has_gpu = this_computer(), has_gpu()
    profile.gpus = _gpus() if profile.has_gpu else None
    have = sorted({"python", *PORTABLE})
    for backend in set(backends) - set(have):
        profile.lacking[backend] = (
            f"It needs the `{backend}` backend, and the local Triton has only {quoted(have)}.",
            "Leave it out of `models`, or use a GPU target.",
        )


@cache
def _gpus() -> Gpus | None:
    """Nothing unless the cards are alike, and tell their memory."""
    with suppress(DeployError):
        cards = _CARD.findall(run(_QUERY, doing="measure the GPUs", timeout=30))
        if len(set(cards)) == 1:
            name, capability, mebibytes = cards[0]
            return Gpus(name, len(cards), capability, int(mebibytes) * MIB)
    return None
