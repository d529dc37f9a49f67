"""The Python environment in which the models run, cached by content."""

import hashlib
import json
import sys
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from tritonup.cache import cached_folder
from tritonup.commands import run
from tritonup.errors import DeployError
from tritonup.progress import OnProgress
from tritonup.repository.requirements import parse_requirement
from tritonup.targets.local.interpreter import Interpreter

# Under NumPy 2 models load, and then every inference fails.
_NUMPY = "numpy<2"
_NUMPY_1 = ("1.24.4", "1.25.2", "1.26.4")
# Versions known to work with NumPy 1. Each gives way to a model that asks for another.
_PREFERRED = {"torch": "2.13.0"}


def plan_environment(requirements: Iterable[str]) -> tuple[list[str], list[str]]:
    """What pip must install, and the constraints on it."""
    # Triton's Python backend imports NumPy itself, whatever the models use.
    lines = sorted({*requirements, "numpy"})
    preferred = dict(_PREFERRED)
    for requirement in filter(None, map(parse_requirement, lines)):
        name = canonicalize_name(requirement.name)
        wants = requirement.specifier
        applies = requirement.marker is None or requirement.marker.evaluate()
        needs_two = any(s.version.startswith("2") for s in wants) and not any(
            wants.filter(_NUMPY_1)
        )
        if name == "numpy" and applies and needs_two:
            raise DeployError(
                f"A model requires `{requirement}`, and the local Triton works only with NumPy 1. "
                "Write plain `numpy` in its requirements.txt, so that each target uses its own."
            )
        if name in preferred and (requirement.url or preferred[name] not in wants):
            del preferred[name]
    return lines, [_NUMPY, *(f"{name}=={version}" for name, version in preferred.items())]


def ensure_environment(
    interpreter: Interpreter, requirements: Iterable[str], report: OnProgress
) -> Path:
    """A virtual environment with `requirements` in it, built once for each content."""
    lines, constraints = plan_environment(requirements)
    content = json.dumps([str(interpreter.executable), interpreter.version, lines, constraints])

    def build(folder: Path) -> None:
        names = dict.fromkeys(r.name for r in filter(None, map(parse_requirement, lines)))
        report(f"Installing the models' requirements, once: {', '.join(names)}")
        doing = "install the models' requirements"
        run(
            [interpreter.executable, "-m", "venv", "--without-pip", folder],
            doing=doing,
            timeout=120,
        )
        wanted, limits = folder / "requirements.txt", folder / "constraints.txt"
        wanted.write_text("\n".join(lines) + "\n", encoding="utf-8")
        limits.write_text("\n".join(constraints) + "\n", encoding="utf-8")
        pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin/python"), "install"]
        command = [*pip, "--no-input", "-r", str(wanted), "-c", str(limits)]
        if not sys.dont_write_bytecode:  # Little of it is ever imported, and so compiled.
            command.append("--no-compile")
        try:
            run(command, doing=doing, timeout=3600)
        except DeployError as error:
            # A package can need another torch without a model naming torch.
            if constraints == [_NUMPY] or "ResolutionImpossible" not in str(error):
                raise
            limits.write_text(f"{_NUMPY}\n", encoding="utf-8")
            run(command, doing=doing, timeout=3600)

    return cached_folder(f"environments/{hashlib.sha256(content.encode()).hexdigest()[:16]}", build)
