"""The Python environment in which the models run, cached by content."""

import hashlib
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from posixpath import normpath

from packaging.utils import canonicalize_name

from tritonup.cache import cached_folder
from tritonup.commands import run
from tritonup.errors import DeployError
from tritonup.installed_packages import Inventory, Resolved, read_report, recorded_files
from tritonup.progress import OnProgress
from tritonup.repository.requirements import parse_requirement
from tritonup.targets.local.interpreter import Interpreter

# Under NumPy 2 models load, and then every inference fails.
_NUMPY = "numpy<2"
_NUMPY_1 = ("1.24.4", "1.25.2", "1.26.4")
# Versions known to work with NumPy 1. Each gives way to a model that asks for another.
_PREFERRED = {"torch": "2.13.0"}
_DOING = "install the models' requirements"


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
    """A virtual environment with `requirements` in it, built once for each content.

    It shares the files of the packages that an earlier one has too.
    """
    lines, constraints = plan_environment(requirements)
    content = json.dumps([str(interpreter.executable), interpreter.version, lines, constraints])

    def build(folder: Path) -> None:
        names = dict.fromkeys(r.name for r in filter(None, map(parse_requirement, lines)))
        report(f"Installing the models' requirements, once: {', '.join(names)}")
        command = [str(interpreter.executable), "-m", "venv", "--without-pip", str(folder)]
        run(command, doing=_DOING, timeout=120)
        (folder / "requirements.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
        inventory = Inventory(folder, f"{interpreter.executable} {interpreter.version}")
        if inventory.has_neighbours:
            _reuse(inventory, _pip(folder, constraints, "--dry-run"), report)
        installed = _pip(folder, constraints)
        packages = f"lib/python{interpreter.version}/site-packages"
        for name, files in recorded_files(folder / packages).items():
            if name in installed:
                paths = {normpath(f"{packages}/{path}"): digest for path, digest in files.items()}
                inventory.add(installed[name], paths)
        inventory.save()

    return cached_folder(f"environments/{hashlib.sha256(content.encode()).hexdigest()[:16]}", build)


def _reuse(inventory: Inventory, resolved: Resolved, report: OnProgress) -> None:
    """pip then finds these installed, in the very versions that it would have chosen."""
    found = inventory.find(resolved)
    for name, (other, files) in found.items():
        inventory.take(resolved[name], other, files)
        inventory.take_bytecode(other, files)
    if found:
        report(f"Reusing {len(found)} of {len(resolved)} packages from earlier installs")


def _pip(folder: Path, constraints: list[str], *options: str) -> Resolved:
    """Install the folder's `requirements.txt` in it. Returns what was not there before."""
    limits = folder / "constraints.txt"
    limits.write_text("\n".join(constraints) + "\n", encoding="utf-8")
    pip = [sys.executable, "-m", "pip", "--python", str(folder / "bin/python"), "install"]
    command = [*pip, "--no-input", *options, "-r", f"{folder}/requirements.txt", "-c", str(limits)]
    if not sys.dont_write_bytecode:  # Little of it is ever imported, and so compiled.
        command.append("--no-compile")
    plan = folder / "report.json"
    try:
        run([*command, "--report", plan], doing=_DOING, timeout=3600)
        return read_report(plan.read_bytes())
    except DeployError as error:
        # A package can need another torch without a model naming torch.
        if constraints == [_NUMPY] or "ResolutionImpossible" not in str(error):
            raise
        return _pip(folder, [_NUMPY], *options)
    finally:
        plan.unlink(missing_ok=True)
