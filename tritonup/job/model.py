"""What a job can know of its model before there is a server."""

from dataclasses import dataclass
from pathlib import Path

from tritonup.app.release import release_of
from tritonup.client import Signature
from tritonup.errors import RepositoryError, suggest
from tritonup.ops.running import Running
from tritonup.stack import Stack


@dataclass(frozen=True)
class JobModel:
    name: str
    signature: Signature
    release: str


def from_repository(stack: Stack, name: str, version: str) -> JobModel:
    """The model as `pulumi up` would deploy it now."""
    settings = stack.settings()
    serve_first = f"run `pulumi up --stack {stack.name}` first, and destroy the stack afterwards"
    if settings.app:
        raise RepositoryError(
            "An `app` shows its models only while it runs, so the input cannot be checked before "
            f"a server is started. To run a job on it, {serve_first}."
        )
    release = release_of(settings, stack.project.root)
    names = sorted(model.name for model in release.models)
    if name not in names:
        hint = " Put its folder in the model repository, and its name in the stack's `models`."
        raise RepositoryError(
            f"The stack `{stack.name}` does not serve `{name}`, only {', '.join(names)}."
            + (suggest(name, names) or hint)
        )
    model = release[name]
    if version and version not in map(str, model.versions):
        versions = ", ".join(map(str, model.versions))
        raise RepositoryError(f"`{name}` has no version {version}, only {versions}.")
    signature = Signature.from_config(Running(stack, settings.target, {}).model_config(model))
    if not (signature.inputs and signature.outputs):
        raise RepositoryError(
            f"The config of `{name}` does not list its inputs and outputs, so the input cannot be "
            f"checked before a server is started. List them in {model.folder / 'config.pbtxt'}, or "
            f"{serve_first}."
        )
    return JobModel(name, signature, release.id)


def version_folder(stack: Stack, name: str, version: str) -> Path:
    """The files of the model's version, which is the newest unless one is named."""
    model = release_of(stack.settings(), stack.project.root)[name]
    return model.folder / (version or str(max(model.versions, default=1)))
