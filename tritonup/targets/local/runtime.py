"""Everything that a release needs in order to run on this computer, made ready ahead of time."""

import functools
import hashlib
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tritonup import backends
from tritonup.backends.served import causes
from tritonup.cache import cached_folder
from tritonup.commands import run
from tritonup.computer import require_support
from tritonup.errors import DeployError
from tritonup.images import OWN_ENGINES
from tritonup.progress import OnProgress
from tritonup.repository import Release
from tritonup.targets.local.environment import ensure_environment, plan_environment
from tritonup.targets.local.interpreter import find_interpreter
from tritonup.targets.local.wheel import ensure_triton

# Models get these from the caller, and never its cloud keys or Pulumi's passphrase.
_INHERITED = ("HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR", "XDG_CACHE_HOME")
_INHERITED_PREFIXES = ("LC_", "HF_", "CUDA_", "NVIDIA_", "OMP_", "MKL_", "OPENBLAS_", "SSL_CERT_")
_INHERITED_SUFFIXES = ("_PROXY", "_proxy", "_CA_BUNDLE")
_FOR_APP = "app-"


@dataclass(frozen=True)
class Runtime:
    """Triton, its backends and the models' environment, as a folder in the cache."""

    folder: Path

    @property
    def executable(self) -> Path:
        return (self.folder / "tritonserver").resolve()

    @property
    def backends(self) -> Path:
        return self.folder / "backends"

    @property
    def is_for_app(self) -> bool:
        """An app's environment holds its Triton."""
        return self.folder.name.startswith(_FOR_APP)

    @property
    def python(self) -> Path:
        return (self.folder / "environment").resolve() / "bin" / "python3"

    def process_env(self, env: Mapping[str, str]) -> dict[str, str]:
        """Triton's environment, with the stack's `env` in it."""
        merged = inherited_env() | dict(env)
        # The backend's stub ignores PYTHONPATH, and follows the first python3 on the PATH.
        first = {"PATH": self.python.parent, "LD_LIBRARY_PATH": self.folder / "lib"}
        for name, folder in first.items():
            rest = env.get(name) or os.environ.get(name)
            merged[name] = f"{folder}{os.pathsep}{rest}" if rest else str(folder)
        return merged


def engines(release: Release) -> dict[str, str]:
    """What serves each model here. Raises `DeployError` for a release that cannot run here."""
    require_support()
    known = OWN_ENGINES | {name: backend.engine for name, backend in backends.PORTABLE.items()}
    for model in release.models:
        if model.backend not in known:
            raise DeployError(
                f"`{model.name}` needs the `{model.backend}` backend, and the local Triton has "
                f"only {', '.join(sorted(known))}. Leave it out of `models`, or use a GPU target."
            )
    plan_environment(release.requirements)
    return {model.name: known[model.backend] for model in release.models}


def portable_backends(release: Release) -> list[str]:
    """The backends that the wheel lacks."""
    return [name for name in release.backends if name in backends.PORTABLE]


def ensure_runtime(release: Release, report: OnProgress) -> Runtime:
    """Do all the slow work. Releases with the same backends and requirements share a runtime."""
    engines(release)
    portable = portable_backends(release)
    interpreter = find_interpreter(report)
    triton = None if release.app else ensure_triton(interpreter, report)
    environment = ensure_environment(interpreter, requirements(release), report)
    if triton:  # Each time, so that an environment from an earlier version need not be built anew.
        causes.install(environment / f"lib/python{interpreter.version}/site-packages")

    def build(folder: Path) -> None:
        (folder / "backends").mkdir(parents=True)
        if triton:
            (folder / "backends/python").symlink_to(triton.python_backend)
            (folder / "tritonserver").symlink_to(triton.executable)
        for name in portable:
            backends.install(name, folder / "backends")
        (folder / "environment").symlink_to(environment)
        # Only this library: its neighbours would shadow the ones that the models' packages bring.
        library = f"libpython{interpreter.version}.so.1.0"
        (folder / "lib").mkdir()
        (folder / "lib" / library).symlink_to(interpreter.library_dir / library)

    content = f"{triton and triton.executable}\n{environment}\n{backends.digest(portable)}"
    name = hashlib.sha256(os.fsencode(content)).hexdigest()[:16]
    return Runtime(cached_folder(f"runtimes/{'' if triton else _FOR_APP}{name}", build))


def requirements(release: Release) -> list[str]:
    """What the models and their backends need installed."""
    needed = [backends.PORTABLE[name] for name in portable_backends(release)]
    lines = (line for b in needed for line in (b.gpu_requirements if has_gpu() else b.requirements))
    return sorted({*release.requirements, *lines})


def inherited_env() -> dict[str, str]:
    """The caller's variables that a server gets."""
    return {name: value for name, value in os.environ.items() if _is_inherited(name)}


def _is_inherited(name: str) -> bool:
    return (
        name in _INHERITED
        or name.startswith(_INHERITED_PREFIXES)
        or name.endswith(_INHERITED_SUFFIXES)
    )


@functools.cache
def has_gpu() -> bool:
    """Whether models can use an NVIDIA GPU here."""
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        return "GPU 0" in run(["nvidia-smi", "-L"], doing="list the GPUs", timeout=30)
    except DeployError:
        return False
