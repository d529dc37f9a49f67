"""The real `tritonserver`, out of NVIDIA's `nvidia-pytriton` wheel."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tritonup.cache import cached_folder
from tritonup.commands import run
from tritonup.progress import OnProgress
from tritonup.targets.local.interpreter import Interpreter

VERSION = "0.7.0"
_STUB = "triton_python_backend_stub"


@dataclass(frozen=True)
class Triton:
    """An unpacked Triton."""

    executable: Path
    python_backend: Path
    """Link to this folder, never copy it: its files find their libraries by relative path."""


def ensure_triton(interpreter: Interpreter, report: OnProgress) -> Triton:
    """Triton, with a Python backend for `interpreter`; downloaded once."""

    def build(folder: Path) -> None:
        report(f"Downloading Triton (NVIDIA's nvidia-pytriton {VERSION}, 55 MB)")
        options = ["--no-deps", "--no-compile", "--only-binary=:all:", "--target", str(folder)]
        run(
            [sys.executable, "-m", "pip", "install", *options, f"nvidia-pytriton=={VERSION}"],
            doing="download Triton",
            timeout=1800,
        )
        triton = _layout(folder)
        stubs = folder / "pytriton/tritonserver/python_backend_stubs"
        shutil.copyfile(stubs / interpreter.version / _STUB, triton.python_backend / _STUB)
        for program in (triton.executable, triton.python_backend / _STUB):
            program.chmod(0o755)

    return _layout(cached_folder(f"triton/{VERSION}-py{interpreter.version}", build))


def _layout(folder: Path) -> Triton:
    root = folder / "pytriton/tritonserver"
    return Triton(root / "bin/tritonserver", root / "backends/python")
