"""How an image serves a release, and what cannot be served. Pure."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tritonup.backends import PORTABLE
from tritonup.backends.served.engine.settings import BACKEND as ENGINE
from tritonup.errors import RepositoryError, SettingsError
from tritonup.repository import Model, Release
from tritonup.rollout.arguments import SERIAL_LOAD_ENV, SERIAL_LOAD_OPTION
from tritonup.rollout.asked import CACHE_OPTION, asked_options
from tritonup.settings import Settings
from tritonup.targets.sagemaker.images import EndpointImage
from tritonup.targets.sagemaker.signatures import client_config, to_text

SECRET_ARN, SECRET_VERSION = "TRITONUP_SECRET_ARN", "TRITONUP_SECRET_VERSION"
OWN_ENVIRONMENT = "EXECUTION_ENV_PATH"

_DEFAULT_MODEL = "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME"
_INFERENCE_TYPE = "SAGEMAKER_TRITON_INFERENCE_TYPE"
_RESERVED = (_DEFAULT_MODEL, _INFERENCE_TYPE, "SAGEMAKER_MULTI_MODEL", SECRET_ARN, SECRET_VERSION)
_MOST_VARIABLES, _MOST_VALUE_BYTES, _MOST_ENV_BYTES, _MOST_SECRET_BYTES = 90, 1024, 31_000, 60_000
_MORE_ARGUMENTS = "SAGEMAKER_TRITON_ADDITIONAL_ARGS"
_OLD_CACHE_OPTION = "--response-cache-byte-size"
_ENGINES = {
    "ensemble": "Triton's ensemble scheduler",
    "python": "Triton's Python backend",
    "pytorch": "NVIDIA's PyTorch backend",
    "onnxruntime": "NVIDIA's ONNX Runtime backend",
    "tensorrt": "NVIDIA's TensorRT backend",
    "vllm": "NVIDIA's vLLM backend",
    ENGINE: PORTABLE[ENGINE].engine,
}
# The models' folder is read-only, and the instance's large disk is at /tmp.
_HUB_CACHE = {"HF_HOME": "/tmp/huggingface"}


@dataclass(frozen=True)
class Serving:
    signatures: dict[str, str]
    """For each model that clients can call, the part of its config that they need."""
    target_models: dict[str, str]
    """Each model's `TargetModel` on a multi-model endpoint; else empty."""
    engines: dict[str, str]
    environment: dict[str, str]
    """The container's, which anyone who may describe the model can read."""
    secret_names: tuple[str, ...]
    """The variables that travel through Secrets Manager."""
    notices: tuple[str, ...]


def archive_name(model: str) -> str:
    return f"{model}.tar.gz"


def runs_python(model: Model) -> bool:
    return model.backend in ("python", "vllm", ENGINE)


def loaded_beside(release: Release) -> list[Model]:
    """The models that code calls. A multi-model endpoint cannot load them."""
    called = {name for model in release.models for name in model.callees}
    if not called or len(entries := release.entry_points) != 1:
        return []
    return [model for model in release.models if model.name in called and model is not entries[0]]


def plan_serving(release: Release, image: EndpointImage, settings: Settings) -> Serving:
    """Raises `RepositoryError` or `SettingsError` for what this endpoint could not serve."""
    if faults := [fault for model in release.models for fault in _obstacles(model, image)]:
        raise RepositoryError("\n".join(faults))
    signatures = {model.name: client_config(model) for model in release.entry_points}
    own = {"SAGEMAKER_TRITON_LOG_VERBOSE": "false"}  # Its default logs every request.
    several = len(signatures) > 1
    for name, signature in signatures.items():
        if signature.get("model_transaction_policy", {}).get("decoupled"):
            _require_streaming(name, image, alone=not several)
            own[_INFERENCE_TYPE] = "generate_stream"
        if not several:
            own[_DEFAULT_MODEL] = name
    if ENGINE in release.backends:
        own |= _HUB_CACHE
    plain, secret_names = _split_env(settings)
    if "vllm" in release.backends and len(release.models) > 1:
        own |= SERIAL_LOAD_ENV
        plain[_MORE_ARGUMENTS] = f"{SERIAL_LOAD_OPTION} {plain.get(_MORE_ARGUMENTS, '')}".strip()
    if asked := asked_options(release):
        given = plain.get(_MORE_ARGUMENTS, "")
        if CACHE_OPTION in given or _OLD_CACHE_OPTION in given:  # Triton refuses two caches.
            asked = tuple(word for word in asked if not word.startswith(CACHE_OPTION))
        plain[_MORE_ARGUMENTS] = " ".join([*asked, given]).strip()
    if callees := loaded_beside(release):
        # The image loads one model with its ensemble's members, but not what its code calls.
        loads = " ".join(f"--load-model={model.name}" for model in callees)
        plain[_MORE_ARGUMENTS] = f"{loads} {plain.get(_MORE_ARGUMENTS, '')}".strip()
    notices = []
    if secret_names and not _can_receive_secrets(release):
        notices.append(f"No model runs Python, so none is given {', '.join(secret_names)}.")
        secret_names = ()
    if members := sorted(set(release.selected) - set(signatures)):
        notices.append(f"Only their ensemble can call these models here: {', '.join(members)}.")
    return Serving(
        signatures={name: to_text(config) for name, config in signatures.items()},
        target_models={name: archive_name(name) for name in signatures if several},
        engines={
            model.name: _ENGINES.get(model.backend, f"the image's {model.backend} backend")
            for model in release.models
        },
        environment=own | plain,
        secret_names=secret_names,
        notices=tuple(notices),
    )


def _obstacles(model: Model, image: EndpointImage) -> Iterator[str]:
    # The image's start-up script passes the name through a shell, unquoted.
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]*", model.name):
        yield (
            f"On SageMaker a model's name may hold only ASCII letters, digits, `.`, `_` and `-`. "
            f"Rename {model.folder}."
        )
    if image.lacks(model.backend):
        ready_made = {
            "vllm": "nvcr.io/nvidia/tritonserver:25.09-vllm-python-py3",
            "tensorflow": "nvcr.io/nvidia/tritonserver:25.02-py3",
        }.get(model.backend, "an image that has it")
        yield (
            f"`{model.name}` needs the `{model.backend}` backend, which AWS's Triton image lacks. "
            f"Copy {ready_made} to your own ECR repository and run `pulumi config set image URI`, "
            "as `tritonup docs sagemaker` shows, or leave the model out of `models`."
        )


def _require_streaming(name: str, image: EndpointImage, *, alone: bool) -> None:
    if not alone:
        raise RepositoryError(
            f"`{name}` streams its answers, which a multi-model endpoint cannot do. "
            "Serve it from a stack of its own, with only that model in `models`."
        )
    if not image.streams:
        raise SettingsError(
            f"`{name}` streams its answers, which Triton {image.release} cannot do on SageMaker. "
            "Set `image` to release 25.04 or later."
        )


def _split_env(settings: Settings) -> tuple[dict[str, str], tuple[str, ...]]:
    values, secret_names = settings.plain_env(), settings.secret_env_names()
    plain = {name: value for name, value in values.items() if name not in secret_names}
    for name, value in values.items():
        if name in _RESERVED:
            raise SettingsError(f"tritonup sets {name} from the models. Remove it from `env`.")
        if name in secret_names and name.startswith("SAGEMAKER_"):
            raise SettingsError(
                f"{name} works only in SageMaker's own environment, which is no place for secrets, "
                "and one encrypted value makes all of `env` secret. Remove one of the two."
            )
        if name in plain and len(value.encode()) > _MOST_VALUE_BYTES:
            raise SettingsError(
                f"`env.{name}` is longer than SageMaker's limit of {_MOST_VALUE_BYTES} bytes. "
                "Put it in a file beside the model, or set it with `--secret`."
            )
    secret_bytes = _size(values) - _size(plain)
    too_many = len(plain) > _MOST_VARIABLES or _size(plain) > _MOST_ENV_BYTES
    if too_many or secret_bytes > _MOST_SECRET_BYTES:
        raise SettingsError(
            f"`env` is too large for AWS, which has room for {_MOST_VARIABLES} plain values of "
            f"{_MOST_ENV_BYTES:,} bytes in all, and {_MOST_SECRET_BYTES:,} bytes of secret ones."
        )
    return plain, tuple(sorted(secret_names))


def _size(variables: Mapping[str, str]) -> int:
    return sum(len(f"{name}={value}".encode()) for name, value in variables.items())


def _can_receive_secrets(release: Release) -> bool:
    readers = [model for model in release.models if runs_python(model)]
    for model in readers:
        if OWN_ENVIRONMENT in model.config.parameters:
            raise SettingsError(
                f"Secrets must stay out of SageMaker's environment, so they reach a model through "
                f"its {OWN_ENVIRONMENT}, and `{model.name}` sets that itself. Give the model a "
                "requirements.txt instead, or remove the secrets from `env`."
            )
    return bool(readers)
