"""Imports that nothing on the server satisfies."""

import os
import posixpath
import sys
from contextlib import suppress
from pathlib import Path

from tritonup.check.package_names import Supply, is_small, requirement_for
from tritonup.check.profile import ServerProfile
from tritonup.check.shipment import Code, Shipment, supply_from
from tritonup.code.program import Use
from tritonup.errors import suggest
from tritonup.repository.config import CONFIG
from tritonup.repository.findings import Severity

_EVERYWHERE = {"numpy", "triton_python_backend_utils", "c_python_backend_utils", "__main__"}
_GONE_IN_3_12 = ("asynchat", "asyncore", "imp", "smtpd")
# Standard on every server, although the Python that runs tritonup may have dropped them.
_GONE_LATER = ("aifc", "audioop", "cgi", "chunk", "crypt", "imghdr", "pipes", "sndhdr", "sunau")
_STANDARD = {*sys.stdlib_module_names, *_GONE_IN_3_12, *_GONE_LATER, "distutils"}
_INSTALLS = r"""\bpip3?\b["', ]+install\b|\b(import|from) pip\b|\bsys\.(modules\[|meta_path)"""
_MOVES_PATH = r"\bsys\.path\b|\baddsitedir\b|\bfrom sys import\b.*\bpath\b"


def check_imports(shipment: Shipment, shared: Supply, profile: ServerProfile | None) -> None:
    """`shared` is what the other models and the backends install."""
    said: set[str] = set()
    for code in shipment.code:
        for use in code.imports:
            top = use.value.lstrip(".").partition(".")[0]
            if top not in said and (fault := _judge(shipment, code, use, shared, profile)):
                said.add(top)
                shipment.say(fault[0], use.path, fault[1], fault[2], use.line)


def _judge(
    shipment: Shipment, code: Code, use: Use, shared: Supply, profile: ServerProfile | None
) -> tuple[Severity, str, str] | None:
    if use.value.startswith("."):
        return _about_relative(shipment, code, use)
    top = use.value.partition(".")[0]
    if top in _EVERYWHERE:
        return None
    lines = [line.text for line in shipment.requirements] + ["nvidia-pytriton"] * shipment.is_app
    own, line = supply_from(lines), requirement_for(use.value)
    if top in own.modules:
        return None
    if top in _STANDARD:
        return None if own.open_ended else _about_standard(top, profile.pythons if profile else ())
    above = shipment.folder.resolve().parent
    is_model = not shipment.is_app and os.path.lexists(above / top / CONFIG)
    if not (line or is_model) and _has_module(above, top) and not _is_shipped(code, top):
        cause = f"`{top}` is in {above}, outside the folder that is deployed."
        fix = "Set `appFolder` to that folder."
        return "warning", cause, fix if shipment.is_app else f"Copy it into {shipment.folder}."
    image = profile.packages if profile else Supply()
    if (own.open_ended and (not line or is_small(top))) or image is None or top in image.modules:
        return None
    if _finds_it_itself(code, top, line, profile):
        return None
    fix = _advice(shipment, code, top, line)
    if own.open_ended:
        cause = f"It imports `{top}`, which no requirement names."
        return "note", cause, f"Unless one of them installs it: {fix}"
    if shared.may_have(top) and (not profile or profile.shares_packages or lines):
        cause = f"It imports `{top}`, and relies on another model's packages for it."
        return "note", cause, f"To serve it without that model, or elsewhere: {fix}"
    if image.open_ended:
        return "note", f"It imports `{top}`, and tritonup cannot tell if the image has that.", fix
    where = "the server lacks" if profile else "Triton does not supply"
    return "warning", f"It imports `{top}`, which {where} and no requirement installs.", fix


def _finds_it_itself(code: Code, top: str, line: str, profile: ServerProfile | None) -> bool:
    """Code can install packages as it starts, or add folders to Python's path."""
    program = code.program
    if program.mentions(_INSTALLS):
        return True
    if not program.mentions(_MOVES_PATH) and not (profile and "PYTHONPATH" in profile.settings.env):
        return False
    packed = any(path.endswith((".whl", ".egg", ".zip")) for path in program.modules.files)
    return _is_shipped(code, top) or packed or not line


def _is_shipped(code: Code, top: str) -> bool:
    return any(posixpath.basename(stem) == top for stem in code.program.modules.stems)


def _advice(shipment: Shipment, code: Code, top: str, line: str) -> str:
    if line:
        return f"Add the line `{line}` to {shipment.list_file}."
    names = {posixpath.basename(stem): stem for stem in sorted(code.program.modules.stems)}
    if top in names:
        return f"`{names[top]}` is not on Python's path. Move it beside {code.start}."
    if shipment.is_app and _has_module((shipment.folder / code.start).parent, top):
        return "It is among the files that are not deployed. Take it out of `appExclude`."
    return suggest(top, list(names)[:1000]).strip() or (
        f"If it is a package, add that package's name to {shipment.list_file}. "
        "If it is your own code, put it beside this file."
    )


def _has_module(folder: Path, name: str) -> bool:
    with suppress(OSError):
        return (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py"))
    return False


def _about_relative(shipment: Shipment, code: Code, use: Use) -> tuple[Severity, str, str] | None:
    name = use.value.rpartition(".")[0]
    if shipment.is_app and use.path == code.start:
        return None  # No relative import works in a script, which has its own error.
    if code.program.mentions(_INSTALLS + r"|__path__"):
        return None
    cause = f"It imports from `{name}`, and there is no such module where that points."
    return "warning", cause, "Add the file, or correct the name."


def _about_standard(top: str, pythons: tuple[str, ...]) -> tuple[Severity, str, str] | None:
    if top in _GONE_IN_3_12 and pythons == ("3.12",):
        fix = "Use `importlib`." if top == "imp" else "Use `asyncio`."
        return "warning", f"It imports `{top}`, which the server's Python 3.12 no longer has.", fix
    if top == "tomllib" and pythons == ("3.10",):
        fix = "Require `tomli`, and import that."
        return "warning", "It imports `tomllib`, which is newer than the server's Python 3.10.", fix
    return None
