"""One model of a repository, as a release carries it."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from tritonup.backends.served.engine import settings as engine
from tritonup.repository import config as configs
from tritonup.repository.config import CONFIG
from tritonup.repository.engine import for_device
from tritonup.repository.files import ModelFile
from tritonup.repository.findings import FaultyFile
from tritonup.repository.hashes import hashed_files
from tritonup.repository.sample import SAMPLE
from tritonup.repository.source import REQUIREMENTS, ModelFolder
from tritonup.repository.system_packages import APT
from tritonup.repository.text import MOST_BYTES, read_json, read_text, to_bytes

_ENGINE_SETTINGS = re.compile(r"[0-9]+/(model|multi_lora|size)\.json")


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
    cpu_config: configs.ModelConfig = None
    """What replaces `config` without a GPU, for a model of the shared engine."""
    callees: tuple[str, ...] = ()
    """The other models that its code names, whether or not the repository has them."""
    system_packages: tuple[str, ...] = ()
    """Those in its `apt.txt`."""

    @property
    def members(self) -> tuple[str, ...]:
        """The models that an ensemble calls directly."""
        return tuple(dict.fromkeys(s.model_name for s in self.config.ensemble_scheduling.step))

    @property
    def engines(self) -> dict[str, dict[str, Any]]:
        """What each `model.json` says, by its path."""
        files = (file for file in self.files if file.path.endswith("/model.json"))
        return {file.path: read_engine(file.source) for file in files}

    @cached_property
    def digest(self) -> str:
        """A hash of content alone."""
        files = sorted((file.path, file.sha256, file.executable) for file in self.files)
        return hashlib.sha256(json.dumps([self.versions, files]).encode()).hexdigest()

    def on_cpu(self) -> "Model":
        """This model with its GPU instances moved to the CPU."""
        if self.cpu_config is None and not configs.needs_gpu(self.config):
            return self
        config = configs.on_cpu(self.config) if self.cpu_config is None else self.cpu_config
        files = tuple(_written(config) if file.path == CONFIG else file for file in self.files)
        return replace(self, config=config, files=files)


def read_engine(source: Path | bytes) -> dict[str, Any]:
    """The settings in a JSON file such as `model.json`, or none if it is broken."""
    with suppress(FaultyFile, ValueError):
        settings = json.loads(source) if isinstance(source, bytes) else read_json(source)
        return settings if isinstance(settings, dict) else {}
    return {}


def cut_model(source: ModelFolder) -> Model:
    """Normalise and hash the files of a model that has no error."""
    changed = {path: file for path in source.listing.files if (file := _normalised(source, path))}
    config, cpu_config = source.config, None
    if configs.compose_names(config):
        changed[CONFIG] = _written(config)
    if settings := _engine_settings(source):
        config, cpu_config = (for_device(config, settings, gpu=gpu) for gpu in (True, False))
        changed[CONFIG] = _written(config)
    untouched = {path: stat for path, stat in source.listing.files.items() if path not in changed}
    files = changed | hashed_files(source.folder, untouched)
    return Model(
        name=source.name,
        folder=source.folder,
        config=config,
        backend=source.backend,
        versions=source.versions,
        files=tuple(files[path] for path in source.listing.files),
        requirements=tuple(line.text for line in source.requirements),
        cpu_config=cpu_config,
        callees=tuple(source.callees),
        system_packages=tuple(line.text for line in source.system_packages),
    )


def _engine_settings(source: ModelFolder) -> engine.Settings | None:
    """The settings of a model of the shared engine."""
    if source.backend == engine.BACKEND and source.versions:
        with suppress(engine.BadSetting):  # `check` reports it, and so does the load.
            return engine.parse(read_engine(source.folder / f"{max(source.versions)}/model.json"))
    return None


def _normalised(source: ModelFolder, path: str) -> ModelFile | None:
    """A text file whose line ends and byte-order mark mean nothing. Data keeps every byte."""
    status = source.listing.files[path]
    code = path.endswith(".py")
    if status.st_size > MOST_BYTES or not (code or _is_setting(source, path)):
        return None
    try:
        content = to_bytes(read_text(source.folder / path))
    except FaultyFile:
        return None
    if code and content == (source.folder / path).read_bytes():
        return None
    return ModelFile.of_bytes(path, content, executable=code and bool(status.st_mode & 0o100))


def _is_setting(source: ModelFolder, path: str) -> bool:
    return (
        path in (CONFIG, SAMPLE, APT)
        or REQUIREMENTS.fullmatch(path) is not None
        # Those that a `requirements.txt` names with `-r`.
        or any(_same(line.file, source.folder / path) for line in source.requirements)
        or (source.backend in ("vllm", engine.BACKEND) and bool(_ENGINE_SETTINGS.fullmatch(path)))
        # Triton would keep a carriage return as part of each label.
        or any(path == output.label_filename for output in source.config.output)
    )


def _same(one: Path, other: Path) -> bool:
    return one.name == other.name and one.resolve() == other.resolve()


def _written(config: configs.ModelConfig) -> ModelFile:
    return ModelFile.of_bytes(CONFIG, text_format.MessageToString(config).encode())
