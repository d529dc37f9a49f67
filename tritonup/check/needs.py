"""What the models or an app need of the server, against what it will have."""

from collections.abc import Sequence
from contextlib import suppress

from tritonup.app.source import AppSource, find_list
from tritonup.backends import PORTABLE
from tritonup.check.calls import check_calls, check_own_calls
from tritonup.check.imports import check_imports
from tritonup.check.models import Checked
from tritonup.check.onnx_graph import NotOnnx, read_versions
from tritonup.check.onnx_versions import (
    Reader,
    check_onnx_versions,
    reader_from_pip,
    reader_in_image,
)
from tritonup.check.package_names import Supply
from tritonup.check.packed_environment import check_environment, environment_of
from tritonup.check.paths import check_config_paths, check_opened
from tritonup.check.profile import ServerProfile
from tritonup.check.python_model import check_helpers
from tritonup.check.shipment import Code, Shipment, package_of, shipment_of, supply_from
from tritonup.check.stray_files import check_app_stray_files
from tritonup.check.system_libraries import check_system_libraries
from tritonup.check.torchscript import check_torchscript_fit
from tritonup.code.program import Program
from tritonup.repository.findings import Finding, Severity
from tritonup.repository.selection import Selection
from tritonup.text import counted

_MOST_FOR_AN_APP = 100


def check_needs(
    models: Sequence[Checked], selection: Selection, profile: ServerProfile | None
) -> None:
    """With no `profile`, it says only what holds on the usual targets."""
    sources = selection.sources
    lines = {line.text for source in sources.values() for line in source.requirements}
    system = {line.text for source in sources.values() for line in source.system_packages}
    portable = {source.backend for source in sources.values()} & (
        profile.portable if profile else set()
    )
    installed = [*lines, *(line for name in portable for line in PORTABLE[name].requirements)]
    shared, from_pip = supply_from(installed), reader_from_pip(installed)
    for model in models:
        report, contents = model.report, model.contents
        check_config_paths(report, profile)
        shipment = shipment_of(report, contents.code)
        if report.source.backend == "python":
            check_environment(report, sources, profile)
            check_calls(report, contents.code, selection, profile)
            check_opened(shipment, sources, profile)
        if not environment_of(report):  # Its own brings packages and libraries that are not known.
            check_imports(shipment, shared, profile)
            check_system_libraries(shipment, system, profile)
            _check_opened_onnx(shipment, from_pip, profile)
        for path, script in contents.scripts.items():
            check_torchscript_fit(report, path, script, shared, profile)
        for path, versions in contents.onnx_versions.items():
            if profile:
                reader = from_pip if "onnxruntime" in portable else reader_in_image(profile)
                check_onnx_versions(
                    report.in_file, path, versions, reader, profile, on_gpu_later=profile.is_local
                )


def check_app_needs(source: AppSource, profile: ServerProfile | None) -> list[Finding]:
    spec, findings = source.spec, list[Finding]()

    def say(severity: Severity, path: str, cause: str, fix: str, line: int | None) -> None:
        findings.append(Finding(severity, spec.folder / path, line, cause, fix))

    program = Program(spec.folder, source.listing.files, source.script)
    check_helpers(program, say)
    code = Code(program)
    listed = find_list(spec, "requirements.txt") or spec.script.with_name("requirements.txt")
    lines, system = source.requirement_lines, source.system_packages
    shipment = Shipment(spec.folder, source.listing, say, lines, system, listed, [code], True)
    check_imports(shipment, Supply(), profile)
    check_system_libraries(shipment, [line.text for line in system], profile)
    check_opened(shipment, (), profile)
    check_own_calls(code, say)
    _check_opened_onnx(shipment, reader_from_pip(source.requirements), profile)
    findings += check_app_stray_files(spec.folder, source.listing, shipment.opens)
    findings.sort(key=lambda finding: finding.severity != "error")
    if rest := findings[_MOST_FOR_AN_APP:]:
        cause = f"It has {counted(len(rest), 'more finding')}, too many to list."
        more = Finding(
            rest[0].severity, spec.folder, None, cause, "Fix the others, and check again."
        )
        findings[_MOST_FOR_AN_APP:] = [more]
    return findings


def _check_opened_onnx(shipment: Shipment, reader: Reader, profile: ServerProfile | None) -> None:
    """The files that code gives to an ONNX Runtime of its own."""
    names = (package_of(line.text) for line in shipment.requirements)
    if not profile or not any(name.startswith("onnxruntime") for name in names):
        return
    for path in shipment.listing.files:
        if path.endswith(".onnx") and shipment.opens(path):
            with suppress(NotOnnx, OSError), (shipment.folder / path).open("rb") as stream:
                check_onnx_versions(shipment.say, path, read_versions(stream), reader, profile)
