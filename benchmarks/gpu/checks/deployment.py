"""What the checks need of a Triton, whether it runs on this computer or on a rented one."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from benchmarks.gpu.checks.table import NotRun
from tritonup.ops.figures import Gpu
from tritonup.repository import Release


@dataclass
class Deployment:
    """A call that the server refuses raises, with the server's words."""

    release: Release
    infer: Callable[[str, Mapping[str, Any]], Mapping[str, Any]]
    generate: Callable[[str, Mapping[str, Any]], Mapping[str, Any]]
    config: Callable[[str], Mapping[str, Any]]
    """A model's, as Triton has completed it."""
    metrics: Callable[[], str]
    status: Callable[[], list[Gpu]]
    """The GPUs that `tritonup status` reports."""
    log: Callable[[], str]
    python: Callable[[str], str] | None = None
    """Runs a program on the GPU's host, and returns what it printed."""
    unload: Callable[[str], None] | None = None
    card: str = "0"
    """As `nvidia-smi --id` takes it."""
    native: Collection[str] = ()
    """The backends that the image has, for which ours do not fill in."""
    rehearsal: bool = False
    """Whether the CPU is in the GPU's place."""
    absent: Mapping[str, str] = field(default_factory=dict)
    """The models that cannot be checked here, each with the reason."""

    def require(self, *models: str) -> None:
        for model in models:
            if model in self.absent:
                raise NotRun(self.absent[model])

    def why_on_cpu(self, model: str) -> str:
        """Nothing, if it is on the GPU. Triton and the backends both fall back without failing."""
        if any(group["kind"] == "KIND_CPU" for group in self.config(model)["instance_group"]):
            return "Triton found no GPU for it"
        warning = rf"(?<![\w-]){model} asks for a GPU but runs on the CPU\. ([^\"\n]*)"
        found = re.search(warning, self.start_log)
        return f"its backend says: {found[1]}" if found else ""

    @cached_property
    def start_log(self) -> str:
        return self.log()
