"""What `check` knows of the Triton in NVIDIA's wheel."""

from collections.abc import Collection

from tritonup.backends import PORTABLE
from tritonup.check.package_names import Supply
from tritonup.check.profile import ServerProfile
from tritonup.repository.findings import quoted
from tritonup.targets.local.environment import plan_environment
from tritonup.targets.local.interpreter import likely_versions


def describe(profile: ServerProfile, settings: object, backends: Collection[str]) -> None:
    profile.release, profile.portable = "24.10", frozenset(PORTABLE)  # Triton 2.51.
    profile.check_requirement = lambda line: plan_environment([line])
    profile.pythons, profile.packages = likely_versions(), Supply(frozenset({"numpy"}))
    have = sorted({"python", *PORTABLE})
    for backend in set(backends) - set(have):
        profile.lacking[backend] = (
            f"It needs the `{backend}` backend, and the local Triton has only {quoted(have)}.",
            "Leave it out of `models`, or use a GPU target.",
        )
