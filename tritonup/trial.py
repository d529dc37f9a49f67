"""What comes of running a release once on this computer, for `tritonup check --run`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from tritonup.errors import DeployError
from tritonup.progress import OnProgress
from tritonup.proof import Failure
from tritonup.repository import Release


@dataclass
class Trial:
    """A model that is in none of these calls one that failed."""

    loaded: list[str] = field(default_factory=list)
    answered: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    """Those that answered with none of their outputs."""
    failures: list[Failure] = field(default_factory=list)
    """With the paths of the user's own files."""
    unasked: list[str] = field(default_factory=list)
    """Triton had crashed before their turn."""
    has_gpu: bool = False
    log: Path | None = None
    """Triton's, which is kept after a failure."""


class TryOut(Protocol):
    """What a target's `trial` names. Raises `InstallError`, and leaves nothing running."""

    def __call__(
        self,
        release: Release,
        env: Mapping[str, str],
        *,
        secret_names: Collection[str],
        load_seconds: float,
        report: OnProgress,
    ) -> Trial: ...


class InstallError(DeployError):
    """The models' requirements could not be installed. It quotes pip."""
