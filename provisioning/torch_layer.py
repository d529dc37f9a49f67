"""torch and its CUDA libraries as a layer of their own, which outlasts other requirements.

They are gigabytes. pip chooses them for all the requirements together, so the image that is built
on this layer equals one that was built in a single step.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from tritonup.installed_packages import Resolved, identity
from tritonup.repository.requirements import parse_requirement

_LARGE = re.compile(r"torch|triton|(nvidia|cuda)-.*")


@dataclass(frozen=True)
class TorchLayer:
    """What to install without dependencies, and the name of the image that results."""

    tag: str
    requirements: tuple[str, ...]


def plan_torch_layer(base: str, lines: Sequence[str], resolved: Resolved) -> TorchLayer | None:
    """`resolved` is what pip would add to the image `base` for `lines`. None without torch."""
    by_url = {
        canonicalize_name(requirement.name): str(requirement)
        for requirement in filter(None, map(parse_requirement, lines))
        if requirement.url
    }
    pins: dict[str, str] = {}
    pending = ["torch"]
    while pending:
        name = canonicalize_name(pending.pop())
        if name in pins or name not in resolved or not _LARGE.fullmatch(name):
            continue
        about = resolved[name]["metadata"]
        # pip's report leaves a password out of a URL, so only the user's own line will do.
        if resolved[name].get("is_direct") and name not in by_url:
            continue
        pins[name] = by_url.get(name, f"{name}=={about['version']}")
        needs = map(parse_requirement, about.get("requires_dist", ()))
        pending += [need.name for need in needs if need]
    if not pins:
        return None
    builds = sorted(identity(resolved[name]) for name in pins)
    key = hashlib.sha256(json.dumps([base, builds]).encode()).hexdigest()[:16]
    options = [line for line in lines if line.startswith("-")]
    return TorchLayer(f"tritonup-models:torch-{key}", (*options, *sorted(pins.values())))
