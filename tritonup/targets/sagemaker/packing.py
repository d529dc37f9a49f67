"""Lay a release out as the archives that Triton's SageMaker entry point expects."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from google.protobuf import text_format

from tritonup.archive import Archive
from tritonup.backends.served import causes
from tritonup.backends.served.engine.settings import BACKEND as ENGINE
from tritonup.progress import OnProgress
from tritonup.repository import Model, Release
from tritonup.repository.config import CONFIG
from tritonup.repository.files import ModelFile
from tritonup.targets.sagemaker.bundles import bundle
from tritonup.targets.sagemaker.engine import as_python_model
from tritonup.targets.sagemaker.images import EndpointImage
from tritonup.targets.sagemaker.serving import (
    OWN_ENVIRONMENT,
    archive_name,
    loaded_beside,
    runs_python,
)

# Inside the called model's folder: beside it, a multi-model endpoint would take it for the model.
_SUPPORT = "_tritonup"
_CONTAINER = Path(__file__).with_name("container")
_SCRIPTS = {"bin/activate": "activate", "enter.py": "enter.py"}
_HOOK = b"../../../hook\nimport tritonup_adopt; tritonup_adopt.main()\n"
# Every Python finds the hook, so that a wrong `imagePython` is reported and loses no secret.
_PYTHONS = {f"3.{minor}" for minor in range(10, 16)}
_OTHER_SERVICES = re.compile(r"aws/botocore/data/(?!secretsmanager/)[^/]+/")
_LAYOUT = 1  # Raise it when the same release must be packed differently.


def fingerprint(release: Release, image: EndpointImage, *, secrets: bool) -> str:
    """Changes whenever `pack` would give other content, and takes no packing to find."""
    recipe: list[object] = [_LAYOUT, release.id]
    packed = {model.name: as_python_model(model, gpu=bool(image.cuda)) for model in release.models}
    recipe += [packed[model.name].digest for model in release.models if model.backend == ENGINE]
    recipe += [f"with {model.name}" for model in loaded_beside(release)]
    if any(_needs_support(model, secrets) for model in packed.values()):
        scripts = [file.sha256 for file in _scripts(image)]
        recipe += [image.python, image.cuda, image.packages, secrets, scripts]
    return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:16]


def pack(
    release: Release, image: EndpointImage, report: OnProgress, *, secrets: bool
) -> dict[str, Archive]:
    """By file name, an archive for each model that clients call, with those that it calls."""
    archives = {}
    for entry in release.entry_points:
        loaded = (entry, *loaded_beside(release))
        members = (member for model in loaded for member in _with_members(release, model))
        models = {model.name: as_python_model(model, gpu=bool(image.cuda)) for model in members}
        served = [model for model in models.values() if _needs_support(model, secrets)]
        for model in served:
            # Triton promises nothing for a path that leaves a model's folder, so only members do.
            across = "" if model.name == entry.name else f"../{entry.name}/"
            path = f"$$TRITON_MODEL_DIRECTORY/{across}{_SUPPORT}"
            models[model.name] = _with_environment(model, path)
        if len(release.entry_points) > 1:
            models = {n: _detectable(model, n == entry.name) for n, model in models.items()}
        if served:
            support = _support(served, image, report, secrets)
            added = tuple(replace(file, path=f"{_SUPPORT}/{file.path}") for file in support)
            models[entry.name] = replace(models[entry.name], files=models[entry.name].files + added)
        archives[archive_name(entry.name)] = Archive.of_models(models.values())
    return archives


def _with_members(release: Release, model: Model) -> Iterator[Model]:
    yield model
    for name in model.members:
        yield from _with_members(release, release[name])


def _needs_support(model: Model, secrets: bool) -> bool:
    has_own = OWN_ENVIRONMENT in model.config.parameters
    return runs_python(model) and not has_own and (secrets or bool(model.requirements))


def _support(
    models: list[Model], image: EndpointImage, report: OnProgress, secrets: bool
) -> list[ModelFile]:
    files = [*_scripts(image), ModelFile.of_bytes("python-version", image.python.encode())]
    if requirements := [line for model in models for line in model.requirements]:
        files += _files_below(bundle(requirements, image, report), "packages")
        # Not in the fingerprint: better messages alone are no reason to restart an endpoint.
        for name, text in causes.site_files().items():
            files.append(ModelFile.of_bytes(f"packages/{name}", text.encode()))
    if secrets:
        sdk = _files_below(bundle(["botocore"], replace(image, packages=()), report), "aws")
        files += [file for file in sdk if not _OTHER_SERVICES.match(file.path)]
    return files


def _scripts(image: EndpointImage) -> list[ModelFile]:
    files = [_script(path, name) for path, name in _SCRIPTS.items()]
    return files if image.runs_activate else [*files, *_virtual_environment(image)]


def _virtual_environment(image: EndpointImage) -> Iterator[ModelFile]:
    """One that holds nothing but a call of adopt.py."""
    yield _script("bin/python3", "python3", executable=True)
    yield _script("hook/tritonup_adopt.py", "adopt.py")
    # Without a `home`, Python looks for its standard library where it was installed.
    yield ModelFile.of_bytes("pyvenv.cfg", b"include-system-site-packages = false\n")
    for python in sorted({*_PYTHONS, image.python}):
        yield ModelFile.of_bytes(f"lib/python{python}/site-packages/tritonup.pth", _HOOK)


def _script(path: str, name: str, *, executable: bool = False) -> ModelFile:
    # As text, since a checkout's modes and line ends differ between computers.
    content = (_CONTAINER / name).read_text("utf-8").encode()
    return ModelFile.of_bytes(path, content, executable=executable)


def _files_below(folder: Path, prefix: str) -> Iterator[ModelFile]:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        name, status = f"{prefix}/{path.relative_to(folder).as_posix()}", path.stat()
        yield ModelFile(name, digest, status.st_size, bool(status.st_mode & 0o100), path)


def _with_environment(model: Model, path: str) -> Model:
    config = type(model.config)()
    config.CopyFrom(model.config)
    config.parameters[OWN_ENVIRONMENT].string_value = path
    return _with_config(replace(model, config=config), text_format.MessageToString(config))


def _detectable(model: Model, called: bool) -> Model:
    """A multi-model endpoint calls the model whose config has the text `platform: "ensemble"`."""
    if not any(file.path == CONFIG for file in model.files):
        return model
    text = text_format.MessageToString(model.config)
    if not called:
        text = text.replace('platform: "ensemble"', "platform: 'ensemble'")
    return _with_config(model, text)


def _with_config(model: Model, text: str) -> Model:
    others = tuple(file for file in model.files if file.path != CONFIG)
    return replace(model, files=(ModelFile.of_bytes(CONFIG, text.encode()), *others))
