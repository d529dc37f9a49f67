"""A release: the selected models with their ensemble members, identified by content."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tritonup.errors import RepositoryError
from tritonup.repository.config import needs_gpu
from tritonup.repository.findings import refuse_errors
from tritonup.repository.model import Model, cut_model
from tritonup.repository.selection import select
from tritonup.rollout.arguments import USUAL_CACHE_BYTES


@dataclass(frozen=True)
class Release:
    """What every target serves."""

    id: str
    models: tuple[Model, ...]
    """Each ensemble comes after its members."""
    selected: tuple[str, ...]
    """The names that the user asked for."""
    app: Path | None = None
    """A PyTriton script. Its files are then the only entry of `models`."""
    divides_gpu: bool = False
    """Whether tritonup chose the language models' shares of a GPU, and so left none spare."""
    waived: tuple[str, ...] = ()
    """The models to which the proof sends nothing. Like `cache_bytes`, it is no part of `id`."""
    cache_bytes: int = USUAL_CACHE_BYTES
    """The size of the response cache, if a model asks for one."""

    def __getitem__(self, name: str) -> Model:
        return {model.name: model for model in self.models}[name]

    @property
    def entry_points(self) -> tuple[Model, ...]:
        """The chosen models that are no ensemble's member. Code may call others too."""
        members = {member for model in self.models for member in model.members}
        return tuple(m for m in self.models if m.name in self.selected and m.name not in members)

    @property
    def backends(self) -> tuple[str, ...]:
        """The backends that Triton must have."""
        return tuple(sorted({model.backend for model in self.models} - {"ensemble"}))

    @property
    def requirements(self) -> tuple[str, ...]:
        """The lines of all the models' `requirements.txt` files."""
        return tuple(sorted({line for model in self.models for line in model.requirements}))

    @property
    def system_packages(self) -> tuple[str, ...]:
        """The packages in all the models' `apt.txt` files."""
        return tuple(sorted({name for model in self.models for name in model.system_packages}))

    @property
    def gpu_models(self) -> tuple[str, ...]:
        """The models whose configs demand a GPU."""
        return tuple(model.name for model in self.models if needs_gpu(model.config))

    def with_parts(self, names: Iterable[str]) -> set[str]:
        """These models, and all that they call."""
        calls = {model.name: (*model.members, *model.callees) for model in self.models}
        found, waiting = set[str](), list(names)
        while waiting:
            if (name := waiting.pop()) in calls and name not in found:
                found.add(name)
                waiting += calls[name]
        return found

    def on_cpu(self) -> "Release":
        """The same release, under the same id, for a computer without a GPU."""
        return replace(self, models=tuple(model.on_cpu() for model in self.models))

    def stage(self, destination: Path, *, link: bool = False) -> None:
        """Write a repository that Triton accepts. With `link`, unchanged files are symlinks."""
        for model in self.models:
            for version in model.versions:
                (destination / model.name / str(version)).mkdir(parents=True)
            for file in model.files:
                path = destination / model.name / file.path
                path.parent.mkdir(parents=True, exist_ok=True)
                if isinstance(file.source, bytes):
                    path.write_bytes(file.source)
                elif link:
                    path.symlink_to(file.source.resolve())
                    continue
                else:
                    shutil.copyfile(file.source, path)
                path.chmod(0o755 if file.executable else 0o644)


def build_release(root: Path, names: Sequence[str] = (), *, expect: str | None = None) -> Release:
    """The release of `names`, or of all models, in the repository `root`.

    `expect` is the id that a preview showed: other content is then refused.
    """
    from tritonup.sizing.shares import with_shares  # It imports this package.

    selection = select(root, names)
    refuse_errors(selection.findings)
    written = tuple(map(cut_model, selection.sources.values()))
    models = with_shares(written, selection.sources.values())
    digests = sorted((model.name, model.digest) for model in models)
    identity = hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:16]
    if expect not in (None, identity):
        raise RepositoryError(f"{root} changed during the update. Run `pulumi up` again.")
    return Release(identity, models, selection.selected, divides_gpu=models != written)
