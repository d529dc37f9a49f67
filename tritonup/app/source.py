"""An app as the user has it, read without running it and without giving up."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from tritonup.app.files import shipped
from tritonup.repository.files import Listing
from tritonup.repository.findings import FaultyFile, Finding, error, warning
from tritonup.repository.requirements import RequirementLine, parse_requirement, scan_requirements
from tritonup.repository.sample import SAMPLE, read_sample
from tritonup.repository.selection import at_home
from tritonup.repository.system_packages import APT, scan_system_packages

if TYPE_CHECKING:
    from tritonup.settings import Settings

PYTRITON = "0.7.0"
"""The first version that can close model control, and the one that `inside/` is written for."""
SAMPLES = "samples"
_NUMPY_1 = tuple(f"1.{minor}.{patch}" for minor in range(21, 27) for patch in range(7))
_CLIENTS = tuple(f"2.{minor}.{patch}" for minor in range(50, 100) for patch in range(2))


@dataclass(frozen=True)
class AppSpec:
    """The settings that say what an app is."""

    script: Path
    folder: Path
    args: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Settings, root: Path = Path()) -> AppSpec:
        """`root` is the project's folder."""
        assert settings.app
        script = root / at_home(settings.app)
        folder = root / at_home(settings.app_folder) if settings.app_folder else script.parent
        return cls(script, folder, settings.app_args, settings.app_exclude)


@dataclass
class AppSource:
    """What both a release and the checks start from."""

    spec: AppSpec
    script: str = ""
    """Its path below the folder; empty if it was not found there."""
    listing: Listing = field(default_factory=Listing)
    requirements: tuple[str, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    requirement_lines: list[RequirementLine] = field(default_factory=list)
    """As the user wrote them."""
    system_packages: list[RequirementLine] = field(default_factory=list)


def read_app(spec: AppSpec) -> AppSource:
    """Read the app's folder, which is never changed."""
    try:
        script = _locate(spec)
    except FaultyFile as fault:
        return AppSource(spec, findings=[fault.finding])
    listing = shipped(spec.folder, spec.exclude)
    findings = list(listing.findings)
    if script not in listing.files and not findings:
        cause = "The script is among the files that are not deployed."
        findings.append(error(spec.script, cause, "Check `appExclude`, or move or rename it."))
    file, apt = (find_list(spec, name) for name in ("requirements.txt", APT))
    system = scan_system_packages(apt, findings) if apt else []
    lines = scan_requirements(file, findings) if file else []
    kept = [line.text for line in lines if _is_kept(line, findings)]
    for folder in (spec.script.parent, *sample_folders(spec.script).values()):
        try:
            read_sample(folder)
        except FaultyFile as fault:
            findings.append(fault.finding)
    requirements = tuple(sorted({*kept, f"nvidia-pytriton=={PYTRITON}"}))
    return AppSource(spec, script, listing, requirements, findings, lines, system)


def find_list(spec: AppSpec, name: str) -> Path | None:
    """The list of packages of that name, beside the script or else in the app's folder."""
    return next(filter(os.path.isfile, (spec.script.parent / name, spec.folder / name)), None)


def sample_folders(script: Path) -> dict[str, Path]:
    """The folders of the samples that are written for one model each, by its name."""
    return {path.parent.name: path.parent for path in script.parent.glob(f"{SAMPLES}/*/{SAMPLE}")}


def sample_folder(script: Path, model: str) -> Path:
    """Where the sample for a bound model lies, if there is one."""
    return sample_folders(script).get(model, script.parent)


def _locate(spec: AppSpec) -> str:
    if spec.script.suffix == ".ipynb":
        fix = "Export it with `jupyter nbconvert --to script`, and name the result."
        raise FaultyFile(spec.script, "`app` names a notebook.", fix)
    if not os.path.isfile(spec.script):  # noqa: PTH113 (never raises)
        cause = f"There is no script {spec.script.absolute()}."
        fix = "Set `app` to the .py file's path in the project, and put its arguments in `appArgs`."
        raise FaultyFile(spec.script, cause, fix)
    folder = Path(os.path.realpath(spec.folder))
    if at_home(Path("~")).resolve().is_relative_to(folder):
        cause = f"The app's folder would be {folder}, with all your files in it."
        raise FaultyFile(spec.script, cause, "Give the script a folder of its own.")
    script = spec.script.parent.resolve() / spec.script.name
    if not script.is_relative_to(folder):
        cause = f"It is not inside `appFolder`, {folder}."
        raise FaultyFile(spec.script, cause, "Name a folder above the script, or remove the key.")
    return script.relative_to(folder).as_posix()


def _is_kept(line: RequirementLine, findings: list[Finding]) -> bool:
    """PyTriton's version is tritonup's to choose, and it decides on two other packages."""
    if not (wanted := parse_requirement(line.text)):
        return True
    name, allowed = canonicalize_name(wanted.name), wanted.specifier
    if name == "numpy" and not wanted.marker and not any(allowed.filter(_NUMPY_1)):
        cause = f"PyTriton needs NumPy 1.21 to 1.26, and this asks for `{allowed}`."
        findings.append(error(line.file, cause, "Write `numpy<2`.", line.number))
    is_pytriton = name in ("nvidia-pytriton", "pytriton")
    if (is_pytriton and (wanted.url or PYTRITON not in allowed)) or (
        name == "tritonclient" and not any(allowed.filter(_CLIENTS))
    ):
        cause = f"tritonup ignores this line, because apps run on nvidia-pytriton {PYTRITON}."
        findings.append(warning(line.file, cause, f"Write plain `{name}`.", line.number))
        return False
    return not is_pytriton
