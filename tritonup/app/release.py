"""The release of a stack, in either form. An app's has one entry, which holds all its files."""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tritonup.app.launcher import launcher_files
from tritonup.app.source import PYTRITON, AppSpec, read_app
from tritonup.errors import RepositoryError
from tritonup.model_config import model_config_pb2
from tritonup.repository import Model, Release, build_release
from tritonup.repository.files import ModelFile
from tritonup.repository.findings import refuse_errors, unreadable
from tritonup.repository.hashes import hashed_files
from tritonup.repository.selection import at_home
from tritonup.repository.text import MOST_BYTES
from tritonup.rollout.arguments import USUAL_CACHE_BYTES

if TYPE_CHECKING:
    from tritonup.settings import Settings

NAME = "app"
"""Of the entry. The models' own names are known only once the script runs."""
ENGINE = f"PyTriton {PYTRITON}"
_CODE_OR_SETTINGS = re.compile(r".*\.py|config\.pbtxt|requirements\.txt|sample_request\.json")
_ASKS_FOR_CACHE = re.compile(rb"""\bresponse_cache["']?\s*+[=:](?!\s*False\b)""")


def release_of(settings: Settings, root: Path = Path()) -> Release:
    """What a stack deploys: its app, or else its models. `root` is the project's folder."""
    cache_bytes = int(settings.response_cache_size)
    if settings.app:
        release = build_app(AppSpec.of(settings, root), cache_bytes=cache_bytes)
    else:
        release = build_release(root / at_home(settings.model_repository), settings.models)
    return replace(release, waived=settings.skip_proof, cache_bytes=cache_bytes)


def app_props(settings: Settings) -> dict[str, str]:
    """What a resource must store, besides `repository`, `models` and `release`, for `rebuild`."""
    if not settings.app:
        return {}
    spec = AppSpec.of(settings)
    source = json.dumps([str(spec.script), str(spec.folder), spec.args, spec.exclude])
    return {"form": "app", "app": source}


def rebuild(props: Mapping[str, Any]) -> Release:
    """The release that a preview showed. Raises `RepositoryError` if its files changed since."""
    cache_bytes = int(props.get("cacheBytes") or USUAL_CACHE_BYTES)
    waived = tuple(props.get("skipProof") or ())
    return replace(_rebuilt(props, cache_bytes), waived=waived, cache_bytes=cache_bytes)


def _rebuilt(props: Mapping[str, Any], cache_bytes: int) -> Release:
    if not props.get("app"):
        return build_release(Path(props["repository"]), props["models"], expect=props["release"])
    script, folder, args, exclude = json.loads(props["app"])
    spec = AppSpec(Path(script), Path(folder), tuple(args), tuple(exclude))
    release = build_app(spec, cache_bytes=cache_bytes)
    if release.id != props["release"]:
        raise RepositoryError(
            f"{Path(folder).absolute()} changed during the update. Run `pulumi up` again. If a "
            "program keeps writing there, name its files in `appExclude`."
        )
    return release


def build_app(spec: AppSpec, *, cache_bytes: int = USUAL_CACHE_BYTES) -> Release:
    """The script's folder and the launcher. Only code and settings lose their CRLF line ends."""
    source = read_app(spec)
    refuse_errors(source.findings)
    found = hashed_files(spec.folder, source.listing.files).values()
    files = [_with_plain_line_ends(file, spec.folder) for file in found]
    filled = {path.rpartition("/")[0] for path in (*source.listing.files, *source.listing.folders)}
    empty = [folder for folder in source.listing.folders if folder not in filled]
    cache = cache_bytes if _lacks_cache(files, source.script) else 0
    files += launcher_files(source.script, spec.args, source.requirements, empty, cache_bytes=cache)
    config = model_config_pb2.ModelConfig()
    model = Model(NAME, spec.folder, config, "python", (), tuple(files), source.requirements)
    model = replace(model, system_packages=tuple(line.text for line in source.system_packages))
    identity = hashlib.sha256(f"{NAME} {model.digest}".encode()).hexdigest()[:16]
    return Release(identity, (model,), (NAME,), app=spec.script, cache_bytes=cache_bytes)


def _lacks_cache(files: list[ModelFile], script: str) -> bool:
    """Whether the code asks to have answers cached, and sets up no cache of its own."""
    code = [
        file.source if isinstance(file.source, bytes) else file.source.read_bytes()
        for file in files
        if (file.path.endswith(".py") or file.path == script) and file.size <= MOST_BYTES
    ]
    own = any(re.search(rb"\bcache_config\s*=", one) for one in code)
    return not own and any(map(_ASKS_FOR_CACHE.search, code))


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
