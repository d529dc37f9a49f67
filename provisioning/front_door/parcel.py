"""A release and its `HostSpec`, as the door keeps them for every wake.

They are pickled, which is sound here: only root can write the file, and the code that wrote it
stays beside it and is the only code that reads it.
"""

import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from provisioning import layout
from provisioning.host_spec import HostSpec
from tritonup.repository import Release
from tritonup.repository.config import ModelConfig
from tritonup.rollout.changes import manifest_of


def pack(release: Release, spec: HostSpec) -> bytes:
    """The models' files are then expected where `sync` stores them on the door."""
    manifest, buffer = manifest_of(release), io.BytesIO()
    moves = {
        one.folder: f"{layout.MODELS}/store/{manifest[one.name].key}" for one in release.models
    }
    _Packer(buffer, moves).dump((release, spec))
    return buffer.getvalue()


def unpack(content: bytes) -> tuple[Release, HostSpec]:
    release, spec = pickle.loads(content)
    return release, spec


class _Packer(pickle.Pickler):
    """The door's Python may be older than this one, and keep its paths in another module."""

    def __init__(self, file: io.BytesIO, moves: Mapping[Path, str]) -> None:
        super().__init__(file, protocol=4)
        self._moves = moves

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path):
            home = next((one for one in (value, *value.parents) if one in self._moves), None)
            there = f"{self._moves[home]}/{value.relative_to(home).as_posix()}" if home else value
            return _path, (str(there),)
        if type(value).__name__ == "ModelConfig":  # Its module cannot be imported by its name.
            return _config, (value.SerializeToString(deterministic=True),)
        return NotImplemented


def _path(text: str) -> Path:
    return Path(text)


def _config(content: bytes) -> ModelConfig:
    from tritonclient.grpc import model_config_pb2

    return model_config_pb2.ModelConfig.FromString(content)
