"""Python packages that need something which pip cannot install, and NVIDIA's images lack."""

import os
import shutil
from collections.abc import Collection
from typing import NamedTuple

from tritonup.check.profile import ServerProfile
from tritonup.check.shipment import Shipment, package_of, supply_from
from tritonup.repository.findings import Severity
from tritonup.repository.requirements import RequirementLine
from tritonup.repository.system_packages import APT


class _Need(NamedTuple):
    module: str
    what: str
    """A library's file, or a program."""
    packages: tuple[str, ...]
    instead: str = ""


_GL = ("libGL.so.1", ("libgl1", "libglib2.0-0"))
_FFMPEG = ("ffmpeg", ("ffmpeg",))
_NEEDS = {
    "opencv-python": _Need("cv2", *_GL, "opencv-python-headless"),
    "opencv-contrib-python": _Need("cv2", *_GL, "opencv-contrib-python-headless"),
    # These install one of those two, whatever else is listed.
    **{name: _Need(name, *_GL) for name in ("ultralytics", "mediapipe", "paddleocr", "imgaug")},
    "ffmpeg-python": _Need("ffmpeg", *_FFMPEG),
    "openai-whisper": _Need("whisper", *_FFMPEG),
    "pydub": _Need("pydub", *_FFMPEG),
    "torchcodec": _Need("torchcodec", *_FFMPEG),
    "pdf2image": _Need("pdf2image", "pdftoppm", ("poppler-utils",)),
    "pytesseract": _Need("pytesseract", "tesseract", ("tesseract-ocr",)),
    "pyzbar": _Need("pyzbar", "libzbar.so.0", ("libzbar0",)),
    "sounddevice": _Need("sounddevice", "libportaudio.so.2", ("libportaudio2",)),
}
# Other packages that bring the same library.
_ALSO = {"libgl1": ("ffmpeg", "libopencv", "python3-opencv"), "libzbar0": ("zbar", "libzbar")}
_OWN_IMAGE = (
    "Build an image `FROM` this one with `RUN apt-get update && apt-get install -y {}`, and set "
    "`image` to it."
)


def check_system_libraries(
    shipment: Shipment, listed: Collection[str], profile: ServerProfile | None
) -> None:
    """`listed` has the system packages of all the models that are deployed together."""
    if profile and (profile.packages is None or profile.packages.open_ended):
        return
    for line in shipment.requirements:
        name = package_of(line.text).rstrip("[")
        if (need := _NEEDS.get(name)) and _may_use(shipment, need, line):
            starts = (need.packages[0], *_ALSO.get(need.packages[0], ()))
            is_listed = any(package.startswith(starts) for package in listed)
            if fault := _judge(shipment, name, need, is_listed, profile):
                _say_at(shipment, line, *fault)
    if profile and not profile.is_local:
        _check_list(shipment, profile)


def _may_use(shipment: Shipment, need: _Need, line: RequirementLine) -> bool:
    others = supply_from([other.text for other in shipment.requirements if other is not line])
    used = (code.program.mentions(rf"\b{need.module}\b") for code in shipment.code)
    return others.open_ended or any(used)


def _judge(
    shipment: Shipment, name: str, need: _Need, is_listed: bool, profile: ServerProfile | None
) -> tuple[Severity, str, str] | None:
    words = " ".join(need.packages)
    lines = " and ".join(f"`{package}`" for package in need.packages)
    fix = f"Add the line{'s' * (len(need.packages) > 1)} {lines} to {_list_file(shipment)}."
    cause = f"`{name}` needs {need.what}, which Triton's images lack."
    severity: Severity = "warning"
    if profile and profile.is_local and not _is_here(need.what):
        cause = f"`{name}` needs {need.what}, which this computer lacks."
        fix = f"Install it: on Ubuntu, run `sudo apt-get install {words}`."
    elif is_listed:
        return None
    elif profile and profile.is_local:
        severity, cause = "note", f"{cause} This computer has it."
    elif profile and not profile.installs_system_packages:
        fix = _OWN_IMAGE.format(words)
    if need.instead:
        fix = f"Write `{need.instead}` in its place, which needs no library. Or else: {fix}"
    return severity, cause, fix


def _check_list(shipment: Shipment, profile: ServerProfile) -> None:
    lines = shipment.system_packages
    if lines and not profile.installs_system_packages:
        cause = f"The `{profile.settings.target}` target cannot install system packages."
        words = " ".join(line.text for line in lines)
        _say_at(shipment, lines[0], "warning", cause, _OWN_IMAGE.format(words))
    for line in lines:
        if line.text == "libgl1-mesa-glx" and profile.pythons == ("3.12",):
            cause = "The image's Ubuntu 24.04 has no package of this name."
            _say_at(shipment, line, "warning", cause, "Write `libgl1`.")


def _list_file(shipment: Shipment) -> str:
    if shipment.system_packages:
        return str(shipment.system_packages[0].file)
    return str(shipment.folder / APT)


def _say_at(
    shipment: Shipment, line: RequirementLine, severity: Severity, cause: str, fix: str
) -> None:
    shipment.say(severity, os.path.relpath(line.file, shipment.folder), cause, fix, line.number)


def _is_here(what: str) -> bool:
    from ctypes.util import find_library  # Few checks need it.

    name, is_library, _ = what.removeprefix("lib").partition(".so")
    return bool(find_library(name) if is_library else shutil.which(what))
