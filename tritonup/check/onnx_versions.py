"""An ONNX file's IR version and operator sets, against the ONNX Runtime that will read it."""

from collections.abc import Iterable
from typing import NamedTuple

from tritonup import images
from tritonup.check.image_contents import onnx_runtime_of
from tritonup.check.onnx_graph import Versions
from tritonup.check.profile import ServerProfile
from tritonup.check.shipment import Say, package_of
from tritonup.repository.requirements import parse_requirement

# The highest IR version, opset and `ai.onnx.ml` opset that each release loaded when it was tried.
READS = {
    "1.17": Versions(9, 20, 4),
    **dict.fromkeys(("1.18", "1.19", "1.20"), Versions(10, 21, 5)),
    **dict.fromkeys(("1.21", "1.22"), Versions(10, 22, 5)),
    "1.23": Versions(11, 23, 5),
    "1.24": Versions(13, 25, 5),
    **dict.fromkeys((f"1.{minor}" for minor in range(25, 32)), Versions(13, 26, 5)),
    "1.32": Versions(14, 28, 5),
}
_NEWEST = list(READS)[-1]
_ANY_OPSET = "ALLOW_RELEASED_ONNX_OPSET_ONLY"  # ONNX Runtime's own switch.


class Reader(NamedTuple):
    """A release of ONNX Runtime, and how it gets onto the server."""

    version: str
    installed: bool


def reader_in_image(profile: ServerProfile) -> Reader:
    return Reader(onnx_runtime_of(profile.release), installed=False)


def reader_from_pip(requirements: Iterable[str]) -> Reader:
    """The newest known release that these lines allow."""
    lines = (line for line in requirements if package_of(line).startswith("onnxruntime"))
    wishes = [wish for wish in map(parse_requirement, lines) if wish and not wish.marker]
    allowed = (
        version
        for version in reversed(READS)
        if any(all(f"{version}.{n}" in wish.specifier for wish in wishes) for n in range(5))
    )
    return Reader("" if any(wish.url for wish in wishes) else next(allowed, ""), installed=True)


def check_onnx_versions(
    say: Say,
    path: str,
    file: Versions,
    reader: Reader,
    profile: ServerProfile,
    *,
    on_gpu_later: bool = False,
) -> None:
    """With `on_gpu_later`, a note says if the default image's own backend would refuse it."""
    if _ANY_OPSET in profile.settings.env:
        file = Versions(file.ir, 0, 0)
    usual = images.STANDARD.name.rpartition(":")[2].partition("-")[0]
    if reader.version and (fault := _too_new(file, reader.version)):
        has, reads, fix = fault
        which = "that is installed" if reader.installed else f"of Triton {profile.release}"
        if reader == (_NEWEST, True):
            which = "(the newest that tritonup knows)"
            fix += f" If a later one reads it, require `onnxruntime>{_NEWEST}.9`."
        cause = f"It has {has}, and ONNX Runtime {reader.version} {which} reads up to {reads}."
        say("error", path, cause, fix, None)
    elif on_gpu_later and (fault := _too_new(file, onnx_runtime_of(usual))):
        has, reads, fix = fault
        cause = f"It has {has}. That loads here, but the default GPU image reads up to {reads}."
        say("note", path, cause, fix, None)


def _too_new(file: Versions, version: str) -> tuple[str, str, str] | None:
    """What the file has, what the release reads, and the fix."""
    most = READS[version]
    names = ("IR version", "opset", "`ai.onnx.ml` opset")
    over = [each for each in zip(names, file, most, strict=True) if each[1] > each[2]]
    if not over:
        return None
    has, reads = (" and ".join(f"{each[0]} {each[n]}" for each in over) for n in (1, 2))
    steps = ["m = onnx.load(FILE, load_external_data=False)"]
    if file.opset > most.opset:
        steps.append(f"m = onnx.version_converter.convert_version(m, {most.opset})")
    steps += [*[f"m.ir_version = {most.ir}"] * (file.ir > most.ir), "onnx.save(m, FILE)"]
    convert = f", or convert it with the `onnx` package: `{'; '.join(steps)}`"
    return has, reads, f"Export it again with {reads}{convert * (file.ml <= most.ml)}."
