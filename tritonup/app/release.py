"""The release of a stack, in either form. An app's has one entry, which holds all its files."""

import hashlib
import json
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tritonclient.grpc.model_config_pb2 import ModelConfig

from tritonup.app.launcher import launcher_files
from tritonup.app.source import PYTRITON, AppSpec, read_app
from tritonup.errors import RepositoryError
from tritonup.repository import Model, Release, build_release
from tritonup.repository.files import ModelFile
from tritonup.repository.findings import refuse_errors, unreadable
from tritonup.repository.hashes import hashed_files
from tritonup.repository.selection import at_home
from tritonup.repository.text import MOST_BYTES
from tritonup.settings import Settings

NAME = "app"
"""Of the entry. The models' own names are known only once the script runs."""
ENGINE = f"PyTriton {PYTRITON}"
_CODE_OR_SETTINGS = re.compile(r".*\.py|config\.pbtxt|requirements\.txt|sample_request\.json")


def release_of(settings: Settings, root: Path = Path()) -> Release:
    """What a stack deploys: its app, or else its models. `root` is the project's folder."""
    if settings.app:
        return build_app(AppSpec.of(settings, root))
    return build_release(root / at_home(settings.model_repository), settings.models)


def app_props(settings: Settings) -> dict[str, str]:
    """What a resource must store, besides `repository`, `models` and `release`, for `rebuild`."""
    if not settings.app:
        return {}
    spec = AppSpec.of(settings)
    source = json.dumps([str(spec.script), str(spec.folder), spec.args, spec.exclude])
    return {"form": "app", "app": source}


def rebuild(props: Mapping[str, Any]) -> Release:
    """The release that a preview showed. Raises `RepositoryError` if its files changed since."""
    if not props.get("app"):
        return build_release(Path(props["repository"]), props["models"], expect=props["release"])
    script, folder, args, exclude = json.loads(props["app"])
    release = build_app(AppSpec(Path(script), Path(folder), tuple(args), tuple(exclude)))
    if release.id != props["release"]:
        raise RepositoryError(
            f"{Path(folder).absolute()} changed during the update. Run `pulumi up` again. If a "
            "program keeps writing there, name its files in `appExclude`."
        )
    return release


def build_app(spec: AppSpec) -> Release:
    """The script's folder and the launcher. Only code and settings lose their CRLF line ends."""
    source = read_app(spec)
    refuse_errors(source.findings)
    found = hashed_files(spec.folder, source.listing.files).values()
    files = [_with_plain_line_ends(file, spec.folder) for file in found]
    filled = {path.rpartition("/")[0] for path in (*source.listing.files, *source.listing.folders)}
    empty = [folder for folder in source.listing.folders if folder not in filled]
    files += launcher_files(source.script, spec.args, source.requirements, empty)
    model = Model(NAME, spec.folder, ModelConfig(), "python", (), tuple(files), source.requirements)
    identity = hashlib.sha256(f"{NAME} {model.digest}".encode()).hexdigest()[:16]
    return Release(identity, (model,), (NAME,), app=spec.script)


def _with_plain_line_ends(file: ModelFile, folder: Path) -> ModelFile:
    """Git on Windows changes them, which must not restart the app. Data keeps every byte."""
    if file.size > MOST_BYTES or not _CODE_OR_SETTINGS.fullmatch(posixpath.basename(file.path)):
        return file
    try:
        content = (folder / file.path).read_bytes()
    except OSError as reason:
        raise unreadable(folder / file.path, reason) from None
    if b"\r\n" not in content or b"\0" in content:
        return file
    plain = content.replace(b"\r\n", b"\n")
    return ModelFile.of_bytes(file.path, plain, executable=file.executable)
