"""One model of a repository, as a release carries it."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from google.protobuf import text_format

from tritonup.errors import RepositoryError
from tritonup.repository import config as configs
from tritonup.repository.files import ModelFile, walk
from tritonup.repository.requirements import read_requirements
from tritonup.repository.sample import read_sample

CONFIG = "config.pbtxt"
_VERSION = re.compile(r"0|[1-9][0-9]*")
# Triton infers a missing backend from the name of the model's file.
_FILE_BACKENDS = {
    "model.savedmodel": "tensorflow",
    "model.graphdef": "tensorflow",
    "model.plan": "tensorrt",
    "model.onnx": "onnxruntime",
    "model.xml": "openvino",
    "model.pt": "pytorch",
    "model.py": "python",
}


@dataclass(frozen=True)
class Model:
    """A model's config and files."""

    name: str
    folder: Path
    config: configs.ModelConfig
    backend: str
    """Triton's name for the backend, or `ensemble`."""
    versions: tuple[int, ...]
    """Its version folders, some of which may hold no file."""
    files: tuple[ModelFile, ...]
    requirements: tuple[str, ...]

    @property
    def members(self) -> tuple[str, ...]:
        """The models that an ensemble calls directly."""
        return tuple(dict.fromkeys(s.model_name for s in self.config.ensemble_scheduling.step))

    @cached_property
    def digest(self) -> str:
        """A hash of content alone."""
        files = sorted((file.path, file.sha256, file.executable) for file in self.files)
        return hashlib.sha256(json.dumps([self.versions, files]).encode()).hexdigest()

    def on_cpu(self) -> "Model":
        """This model with its GPU instances moved to the CPU."""
        if not configs.needs_gpu(self.config):
            return self
        config = configs.on_cpu(self.config)
        written = ModelFile.of_bytes(CONFIG, text_format.MessageToString(config).encode())
        files = tuple(written if file.path == CONFIG else file for file in self.files)
        return replace(self, config=config, files=files)


def read_model(folder: Path) -> Model:
    """Read the model in `folder`. The user's files are never changed."""
    sources = {path.relative_to(folder).as_posix(): path for path in walk(folder)}
    mended = {
        name: configs.read_text(source)
        for name, source in sources.items()
        if name == CONFIG or re.fullmatch(r"([0-9]+/)?requirements\.txt", name)
    }
    config = configs.parse_config(mended.get(CONFIG, ""), folder / CONFIG)
    backend = configs.backend_of(config) or _backend_by_file(folder, config, list(sources))
    numbers = [p.name for p in folder.iterdir() if p.is_dir() and _VERSION.fullmatch(p.name)]
    if not numbers and backend != "ensemble":
        raise RepositoryError(f"{folder} has no version folder. Put the model's file in `1/`.")
    read_sample(folder)  # A faulty one must be refused before anything is rented.
    return Model(
        name=folder.name,
        folder=folder,
        config=config,
        backend=backend,
        # Git drops an ensemble's empty version folder, and Triton insists on one.
        versions=tuple(sorted(map(int, numbers))) or (1,),
        files=tuple(
            ModelFile.of_bytes(name, mended[name].encode())
            if name in mended
            else ModelFile.on_disk(name, source)
            for name, source in sources.items()
        ),
        requirements=tuple(
            line for name in mended if name != CONFIG for line in read_requirements(folder / name)
        ),
    )


def _backend_by_file(folder: Path, config: configs.ModelConfig, paths: list[str]) -> str:
    names = {config.default_model_filename} - {""} or {
        parts[1] for path in paths if len(parts := PurePosixPath(path).parts) > 1
    }
    for name, backend in _FILE_BACKENDS.items():
        if name in names:
            return backend
    if "." in folder.name:  # Triton's last resort is a folder named `model.<backend>`.
        return folder.name.partition(".")[2]
    raise RepositoryError(
        f"Cannot tell which backend serves {folder}. Name one in its {CONFIG}, "
        'such as `backend: "python"`.'
    )
