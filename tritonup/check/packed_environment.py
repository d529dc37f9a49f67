"""The environment that a Python model's `EXECUTION_ENV_PATH` names, as conda-pack makes it."""

import posixpath
import re
import tarfile
import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tritonup.check.formats import ModelFormat, sniff
from tritonup.check.paths import is_on_server
from tritonup.check.profile import ServerProfile
from tritonup.check.report import ModelFindings
from tritonup.repository.findings import FaultyFile

KEY = "EXECUTION_ENV_PATH"
_WHERE = ("parameters", KEY)
_MODEL_FOLDER = "$$TRITON_MODEL_DIRECTORY/"
_STUB = "triton_python_backend_stub"
_PYTHONS = ("3.10", "3.11", "3.12")  # Of the local Triton, and of every image since 23.06.
# Not `python3.1`, a link that conda makes for its own use.
_PYTHON = re.compile(r"([^/]+/)?(?:bin|lib)/python(3\.(?:[2-9]|\d\d))(/|$)")
_ACTIVATE = "bin/activate"
_MOST_UNPACKED = 256 << 20
_REQUIRE = f"list its packages in requirements.txt, and remove `{KEY}`"


@dataclass
class _Inside:
    python: str = ""
    wrapper: str = ""
    """A folder that holds all the rest."""
    lacks_activate: bool = False


def environment_of(report: ModelFindings) -> str:
    """What the config names, if anything."""
    parameters = report.config.parameters
    return str(parameters[KEY].string_value) if KEY in parameters else ""


def packed_file(report: ModelFindings) -> str:
    """Its path from the model's folder, if the config names it that way."""
    value = environment_of(report)
    rest = value.removeprefix(_MODEL_FOLDER)
    return posixpath.normpath(rest.lstrip("/")) if rest != value else ""


def check_environment(
    report: ModelFindings, others: Collection[str] = (), profile: ServerProfile | None = None
) -> None:
    """`others` has the names of the models that are deployed beside this one."""
    value, path, listing = environment_of(report), packed_file(report), report.source.listing
    if not path:
        if value:
            _check_outside(report, value, profile)
    elif path.startswith("../") and path.split("/")[1] in others:
        return
    elif path in listing.folders:
        names = [name[len(path) + 1 :] for name in listing.files if name.startswith(f"{path}/")]
        inside = _look(names)
        inside.lacks_activate = _ACTIVATE not in names
        _judge(report, path, inside, profile)
    elif report.require_file(_WHERE, path, "The environment"):
        try:
            _check_archive(report, path, profile)
        except FaultyFile as fault:
            report.findings.append(fault.finding)


def _check_outside(report: ModelFindings, value: str, profile: ServerProfile | None) -> None:
    cause = f"`{KEY}` is outside the model's folder, so it is not deployed."
    fix = f"Put it in the folder, and write `{_MODEL_FOLDER}{posixpath.basename(value)}`."
    there = not profile or (
        value.startswith("/") and (profile.is_local or is_on_server(value, profile))
    )
    report.add("warning" if there else "error", _WHERE, cause, fix)


def _check_archive(report: ModelFindings, path: str, profile: ServerProfile | None) -> None:
    if any(each.file == report.path(path) for each in report.findings):
        return  # It is a pointer, or is cut short.
    try:
        # Triton unpacks nothing but tar, plain or in gzip.
        with report.path(path).open("rb") as stream:
            mode = "r|gz" if stream.read(2) == b"\x1f\x8b" else "r|"
            stream.seek(0)
            with tarfile.open(fileobj=stream, mode=mode) as archive:  # type: ignore[call-overload]
                inside = _look(_names(archive))
    except (tarfile.TarError, zlib.error, EOFError, OSError):
        is_zip = sniff(report.path(path)) is ModelFormat.ZIP
        cause = (
            f"It is {'a zip archive' if is_zip else 'not a tar archive that Triton can unpack'}."
        )
        report.in_file("error", path, cause, "Write it with `conda-pack -o env.tar.gz`.")
        return
    _judge(report, path, inside, profile)


def _names(archive: tarfile.TarFile) -> Iterable[str]:
    for member in archive:
        yield member.name
        if member.offset_data + member.size > _MOST_UNPACKED:
            return


def _look(names: Iterable[str]) -> _Inside:
    """It stops at the first sign of Python, since unpacking the rest takes long."""
    tops = set()
    for name in (name.removeprefix("./") for name in names if name != "."):
        tops.add(name.partition("/")[0])
        if (found := _PYTHON.match(name)) and not (found[1] and len(tops) > 1):
            return _Inside(found[2], found[1] or "")
    return _Inside()


def _judge(
    report: ModelFindings, path: str, inside: _Inside, profile: ServerProfile | None
) -> None:
    if inside.wrapper or inside.lacks_activate:
        within = f", since its files are inside `{inside.wrapper}`" if inside.wrapper else ""
        cause = f"It has no `{_ACTIVATE}` at its top{within}."
        # Releases from 25.08 no longer run that script.
        sure = profile and "" < profile.release < "25.08"
        fix = f"Make it with `conda-pack`, or {_REQUIRE}."
        report.in_file("error" if sure else "warning", path, cause, fix)
    pythons = profile.pythons if profile else _PYTHONS
    if _STUB in report.source.listing.files or not pythons or inside.python in pythons:
        return
    if not inside.python:
        cause = "tritonup found no `lib/python3.X/` near its start, so cannot tell its Python."
        report.in_file("note", path, cause, f"It must be Python {' or '.join(pythons)}.")
        return
    cause = (
        f"It is packed for Python {inside.python}, and "
        f"{'the server has' if profile else 'the usual servers have'} {' or '.join(pythons)}."
    )
    fix = f"Pack it again with `python={pythons[-1]}`, or {_REQUIRE}."
    report.in_file("error" if profile else "warning", path, cause, fix)
