"""Find a Python that Triton's Python backend can embed."""

import json
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tritonup import conda
from tritonup.cache import cached_folder
from tritonup.commands import run
from tritonup.errors import DeployError
from tritonup.progress import OnProgress

# The wheel's Python backend needs NumPy 1, which has no build for 3.13 or later.
_VERSIONS = ("3.12", "3.11", "3.10")
_DESCRIBE = (
    "import json, sys, sysconfig; print(json.dumps([sys._base_executable, sys.base_prefix, "
    "'%d.%d' % sys.version_info[:2], *sysconfig.get_config_vars('LIBDIR', 'MULTIARCH')]))"
)


@dataclass(frozen=True)
class Interpreter:
    """A Python outside any virtual environment, and the folder of its shared library."""

    executable: Path
    version: str
    library_dir: Path


def find_interpreter(report: OnProgress) -> Interpreter:
    """This Python if it suits, else one on the PATH, else one installed into the cache."""
    for candidate in _candidates(report):
        if interpreter := inspect(candidate):
            return interpreter
    raise DeployError(
        f"The local Triton needs Python {' or '.join(_VERSIONS)} with its shared library, and "
        "none was found. Install one, such as Ubuntu's `python3.12` and `libpython3.12`."
    )


def likely_versions() -> tuple[str, ...]:
    """Those that `find_interpreter` may choose, told without starting a program."""
    own = sysconfig.get_python_version()
    folder = _library_dir(sys.base_prefix, own, *sysconfig.get_config_vars("LIBDIR", "MULTIARCH"))
    return (own,) if folder else tuple(sorted(_VERSIONS))


def inspect(executable: str | Path) -> Interpreter | None:
    """Describe that Python, if it suits."""
    try:
        output = run([executable, "-I", "-c", _DESCRIBE], doing="inspect Python", timeout=60)
    except DeployError:
        return None  # Such as a pyenv shim of a version that is not selected.
    base, prefix, version, libdir, multiarch = json.loads(output)
    folder = _library_dir(prefix, version, libdir, multiarch)
    return Interpreter(Path(base).resolve(), version, folder) if folder else None


def _library_dir(prefix: str, version: str, libdir: str, multiarch: str) -> Path | None:
    for folder in (Path(prefix, "lib"), Path(libdir or ""), Path(libdir or "", multiarch or "")):
        if version in _VERSIONS and (folder / f"libpython{version}.so.1.0").exists():
            return folder
    return None


def _candidates(report: OnProgress) -> Iterator[str | Path]:
    yield sys.executable
    yield from filter(None, (shutil.which(f"python{version}") for version in _VERSIONS))
    wanted = _VERSIONS[0]

    def build(folder: Path) -> None:
        report(f"Installing Python {wanted} for Triton, which cannot embed the ones here")
        if client := conda.client():
            conda.create(client, folder / "conda", f"python={wanted}")
            return
        doing = f"download Python {wanted}; install it and `libpython{wanted}` yourself"
        pip = [sys.executable, "-m", "pip"]
        run([*pip, "install", "--target", folder / "uv", "uv"], doing=doing, timeout=600)
        install = ["python", "install", "--no-bin", "--install-dir", str(folder), wanted]
        run([folder / "uv/bin/uv", *install], doing=doing, timeout=900)

    yield from sorted(cached_folder(f"python-{wanted}", build).glob(f"*/bin/python{wanted}"))
