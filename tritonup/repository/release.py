"""A release: the selected models with their ensemble members, identified by content."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tritonup.errors import RepositoryError, suggest
from tritonup.repository.config import needs_gpu
from tritonup.repository.files import is_litter
from tritonup.repository.model import Model, read_model


@dataclass(frozen=True)
class Release:
    """What every target serves."""

    id: str
    models: tuple[Model, ...]
    """Each ensemble comes after its members."""
    selected: tuple[str, ...]
    """The names that the user asked for."""

    def __getitem__(self, name: str) -> Model:
        return {model.name: model for model in self.models}[name]

    @property
    def entry_points(self) -> tuple[Model, ...]:
        """The models that are no ensemble's member."""
        members = {member for model in self.models for member in model.members}
        return tuple(model for model in self.models if model.name not in members)

    @property
    def backends(self) -> tuple[str, ...]:
        """The backends that Triton must have."""
        return tuple(sorted({model.backend for model in self.models} - {"ensemble"}))

    @property
    def requirements(self) -> tuple[str, ...]:
        """The lines of all the models' `requirements.txt` files."""
        return tuple(sorted({line for model in self.models for line in model.requirements}))

    @property
    def gpu_models(self) -> tuple[str, ...]:
        """The models that `on_cpu` changes."""
        return tuple(model.name for model in self.models if needs_gpu(model.config))

    def on_cpu(self) -> "Release":
        """The same release, under the same id, for a computer without a GPU."""
        return replace(self, models=tuple(model.on_cpu() for model in self.models))

    def stage(self, destination: Path, *, link: bool = False) -> None:
        """Write a repository that Triton accepts. With `link`, unmended files are symlinks."""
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
    root = root.expanduser()
    available = _model_names(root)
    models: dict[str, Model] = {}

    def add(name: str, callers: tuple[str, ...]) -> None:
        if name in callers:
            raise RepositoryError(f"Ensembles call each other: {' → '.join((*callers, name))}.")
        if name not in available:
            asker = f"The ensemble `{callers[-1]}`" if callers else "The `models` setting"
            raise RepositoryError(
                f"{asker} names `{name}`, which is not in {root}.{suggest(name, available)}"
            )
        if name not in models:
            model = read_model(root / name)
            for member in model.members:
                add(member, (*callers, name))
            models[name] = model

    selected = tuple(sorted(set(names or available)))
    for name in selected:
        add(name, ())
    digests = sorted((name, model.digest) for name, model in models.items())
    identity = hashlib.sha256(json.dumps(digests).encode()).hexdigest()[:16]
    if expect not in (None, identity):
        raise RepositoryError(f"{root} changed during the update. Run `pulumi up` again.")
    return Release(identity, tuple(models.values()), selected)


def _model_names(root: Path) -> list[str]:
    if not root.is_dir():
        raise RepositoryError(
            f"There is no folder {root.absolute()}. Point `modelRepository` at your models."
        )
    folders = (path.name for path in root.iterdir() if path.is_dir())
    names = [name for name in folders if not is_litter(name) and not name.startswith(".")]
    if not names:
        raise RepositoryError(
            f"{root} holds no model. Each model is a folder: `NAME/1/model.onnx`."
        )
    return names
