"""Paths in code and in configs that lead nowhere on the server."""

import os
import posixpath
import re
from collections.abc import Collection
from itertools import takewhile

from tritonup.check.profile import ServerProfile
from tritonup.check.report import ModelFindings
from tritonup.check.shipment import Code, Shipment
from tritonup.code.program import Use
from tritonup.errors import suggest
from tritonup.repository.findings import Severity

_Fault = tuple[Severity, str, str]
# What an image or a running system may have there cannot be told.
_SYSTEM = re.compile(r"/(bin|dev|etc|lib\w*|opt|proc|run|sbin|sys|tmp|usr|var|root/\.cache)(/|$)")
_SERVERS_FOLDERS = ("/models", "/opt/ml/model")
# A parameter is any text, so only these starts count as paths: `/v1/embed` is none.
_PATH_PARAMETER = re.compile(
    r"(/(home|Users|root|mnt|media|data|workspace|models?|model_repository|app|srv|opt/ml)/"
    r"|[A-Za-z]:[\\/])[^\n\0]*"
)
# Places to write to, and the one that has a check of its own.
_NOT_READ = re.compile(
    r"(?i:cache|(\b|_)(logs?|out|output|te?mp)(\b|_|dir|path))|^EXECUTION_ENV_PATH$"
)


def check_opened(
    shipment: Shipment, others: Collection[str], profile: ServerProfile | None
) -> None:
    """`others` has the names of the models that are deployed beside it."""
    for code in shipment.code:
        for use in dict.fromkeys(code.opened):
            if fault := _judge(shipment, code, use, others, profile):
                shipment.say(fault[0], use.path, fault[1], fault[2], use.line)


def check_config_paths(report: ModelFindings, profile: ServerProfile | None) -> None:
    config, source = report.config, report.source
    for key in sorted(config.parameters):
        value = config.parameters[key].string_value
        is_path = not _NOT_READ.search(key) and _PATH_PARAMETER.fullmatch(value)
        if is_path and not is_on_server(value, profile) and not _is_here(value, profile):
            cause = f"`{key}` names {value}, and only the model's folder is deployed."
            fix = f"Put the file in {source.folder}, and have the model find it from there."
            report.warn(("parameters", key), cause, fix)
    name = config.default_model_filename
    # Triton joins it to the version's folder, even if it starts with a slash.
    if name and posixpath.normpath(f"1/{name}").startswith("../"):
        cause = f"`{name}` is outside the model's folder, which is all that is deployed."
        beside = posixpath.normpath(f"1/{name}").split("/")[1:]
        shared = len(beside) > 1 and os.path.lexists(f"{source.folder.parent}/{beside[0]}/1")
        fix = "Put the file in the version's folder, or link to it from there."
        report.add("warning" if shared else "error", ("default_model_filename",), cause, fix)


def is_on_server(path: str, profile: ServerProfile | None) -> bool:
    """Whether the server may have something at this absolute path."""
    if profile and profile.packages is None:
        return True
    folders = [profile.models_folder] if profile else _SERVERS_FOLDERS
    if any(folder and f"{path}/".startswith(f"{folder}/") for folder in folders):
        return True
    return bool(_SYSTEM.match(path)) and not path.startswith("/opt/ml/")


def _is_here(path: str, profile: ServerProfile | None) -> bool:
    return bool(profile and profile.is_local and os.path.exists(path))  # noqa: PTH110 (never raises)


def _judge(
    shipment: Shipment, code: Code, use: Use, others: Collection[str], profile: ServerProfile | None
) -> _Fault | None:
    path, listing = use.value, shipment.listing
    inside, mount = code.below_folder(path), profile.models_folder if profile else ""
    if mount and not shipment.is_app and path.startswith(f"{mount}/"):
        inside = posixpath.relpath(path, f"{mount}/{shipment.folder.name}")
    if inside in (".", *listing.broken) or inside in listing.files or inside in listing.folders:
        return None
    if not (inside or path).strip("./"):  # The working folder, or one above, which is always there.
        return None
    if inside and inside.startswith("../") and inside.split("/")[1] in others:
        return None
    absolute = inside is None and path.startswith("/")
    if (absolute and is_on_server(path, profile)) or code.may_write(path):
        return None
    if not path.startswith("/") and code.program.mentions(r"\bchdir\b"):
        return None
    shipped = _namesake(shipment, use, inside or path)
    # No list of the ways to make a file is complete. One of that name shows what was meant.
    meant = shipped or (inside and os.path.lexists(shipment.folder / inside))
    if code.program.fetches and not (meant or absolute):
        return None
    sure: Severity = "error" if meant and not code.program.fetches else "warning"
    fix = f"Write `{_from_here(use, shipped)}`, with `Path` from `pathlib`." if shipped else ""
    if inside is None:
        name = posixpath.basename(path.replace("\\", "/").rstrip("/"))
        beside = _from_here(use, posixpath.join(posixpath.dirname(use.path), name))
        fix = fix or f"Put it beside this file, and write `{beside}`, with `Path` from `pathlib`."
        if not absolute:
            # An image of the user's own may have it in its working folder.
            known = profile.packages is not None if profile else bool(shipped)
            cause = f"It opens `{path}`, and Triton does not run in the model's folder."
            if not (known or shipped or profile is None):
                return None
            return sure if known and not path.startswith("..") else "warning", cause, fix
        if _is_here(path, profile):
            return "note", f"It opens {path}, which only this computer has.", fix
        return sure if profile else "warning", f"It opens {path}, which is not deployed.", fix
    if inside.startswith(".."):
        fix = "Set `appFolder` to a folder that has it." if shipment.is_app and not fix else fix
        cause = f"It opens `{inside}`, which is outside the folder that is deployed."
        return "warning", cause, fix or f"Copy it into {shipment.folder}, and open it there."
    if os.path.lexists(shipment.folder / inside) and not shipped:
        cause = f"It opens `{inside}`, which is among the files that are not deployed."
        if inside.endswith(".env"):
            fix = (
                "Read `os.environ`, and set each with `pulumi config set --secret --path env.NAME`."
            )
            return sure, cause, fix
        return sure, cause, "Rename it" + ", or take it out of `appExclude`" * shipment.is_app + "."
    fix = fix or suggest(inside, list(listing.files)[:1000]).strip()
    cause = f"It opens `{inside}`, which is not in {shipment.folder}."
    return sure, cause, fix or "Add it, or correct the path."


def _namesake(shipment: Shipment, use: Use, path: str) -> str | None:
    """The shipped file or folder that the path most likely means."""
    parts = path.replace("\\", "/").rstrip("/").casefold().split("/")[::-1]

    def likeness(other: str) -> tuple[int, bool]:
        same = takewhile(bool, map(str.__eq__, parts, other.casefold().split("/")[::-1]))
        return sum(same), other.partition("/")[0] == use.path.partition("/")[0]

    best = max((*shipment.listing.files, *shipment.listing.folders), key=likeness, default="")
    return best if likeness(best)[0] else None


def _from_here(use: Use, shipped: str) -> str:
    steps = posixpath.relpath(shipped, posixpath.dirname(use.path) or ".").split("/")
    rest = "/".join(step for step in steps if step != "..")
    return f'Path(__file__){".parent" * (1 + steps.count(".."))} / "{rest}"'
