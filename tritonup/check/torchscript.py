"""A TorchScript archive, which is read as text, against its config and its backend."""

import ast
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from tritonup.check.package_names import Supply
from tritonup.check.profile import ServerProfile
from tritonup.check.report import ModelFindings
from tritonup.check.sequences import fed_by_triton
from tritonup.repository.findings import Severity
from tritonup.repository.text import MOST_BYTES
from tritonup.text import counted

# The pickle's first instruction names the module's class.
_TOP_CLASS = re.compile(rb"\x80\x02c(__torch__[\w.]*)\n(\w+)\n")
# Packages whose operators torch knows only once their own library is loaded.
_OPERATORS = re.compile(
    rb"ops\.(torchvision|torchaudio|torchtext|torch_(?:scatter|sparse|cluster|spline_conv))\."
)
_MOST_CODE_BYTES = 16 * MOST_BYTES
_SCALARS = ("int", "float", "bool", "str", "NoneType")


@dataclass(frozen=True)
class Script:
    """What an archive's code says."""

    arguments: dict[str, str]
    """The type of each argument of `forward`."""
    results: list[str]
    """The type of its result, or of each item of that tuple."""
    packages: list[str]
    """Those whose operators it uses."""
    inputs_left_out: bool = False


def check_torchscript(report: ModelFindings, path: str) -> Script | None:
    """Judges the number of inputs, and returns what `check_torchscript_fit` needs."""
    config = report.config
    forward, packages = _read(report.path(path), operators=True)
    if not forward:
        return None
    arguments = {each.arg: _type(each.annotation) for each in forward.args.args[1:]}
    result, types = forward.returns, list(arguments.values())
    results = [_type(result)]
    if isinstance(result, ast.Subscript) and results[0].startswith("Tuple["):
        results = [_type(item) for item in getattr(result.slice, "elts", [result.slice])]
    given = len(config.input) + len(fed_by_triton(config))
    is_judged = config.input and report.sure("input", "sequence_batching")
    if not is_judged or given == len(types) or any(kind.startswith("Dict[") for kind in types):
        return Script(arguments, results, packages)
    without_default = types[: len(types) - len(forward.args.defaults)]
    least = sum(not kind.startswith("Optional[") for kind in without_default)
    if least <= given < len(types):
        return Script(arguments, results, packages, inputs_left_out=True)
    report.error(("input",), _feeds(report, path, arguments), "List one input for each argument.")
    return Script(arguments, results, packages)


def check_torchscript_fit(
    report: ModelFindings, path: str, script: Script, shared: Supply, profile: ServerProfile | None
) -> None:
    """NVIDIA's backend is stricter than the portable one, and has other operators."""
    portable = bool(profile and "pytorch" in profile.portable)
    native = bool(profile and profile.release and not portable)
    severity: Severity = "error" if native else "warning"
    backend = "NVIDIA's backend" if native else "NVIDIA's backend on GPU servers"
    types = list(script.arguments.values())
    keyed = len(types) == 1 and types[0].startswith("Dict[")
    odd = [
        f"{name}: {kind}"
        for name, kind in script.arguments.items()
        if not (keyed or kind == "Tensor" or kind.startswith("List["))
    ]
    if odd:
        cause = f"Its `forward` takes `{odd[0]}`, and {backend} feeds only tensors."
        fix = "Wrap it in a module whose `forward` takes only tensors, and script that."
        report.in_file(severity, path, cause, fix)
    elif script.inputs_left_out:
        fix = "NVIDIA's backend wants one input for every argument."
        report.add(severity, ("input",), _feeds(report, path, script.arguments), fix)
    if refused := next(filter(_is_refused, script.results), ""):
        cause = f"Its `forward` returns a `{refused}`, which {backend} refuses."
        fix = (
            "Wrap it in a module that returns a tuple of tensors, in the order of the config's "
            "`output`, and script that."
        )
        report.in_file(severity, path, cause, fix)
    for package in script.packages:
        _check_operators(report, path, package, shared, profile)


def _check_operators(
    report: ModelFindings, path: str, package: str, shared: Supply, profile: ServerProfile | None
) -> None:
    uses = f"It uses the operators of `{package}`"
    if package != "torchvision":
        if not profile or (profile.release and not report.config.HasField("model_operations")):
            fix = f"Load it in a Python model that imports `{package}`."
            report.in_file("warning", path, f"{uses}, which the backend does not load.", fix)
        return
    # NVIDIA's backend is linked with torchvision, and the portable one imports it.
    fix = f"Add the line `{package}` to {report.path('requirements.txt')}."
    if package in shared.modules:
        return
    if not profile:
        report.in_file("note", path, f"{uses}, which the local Triton must install.", fix)
    elif "pytorch" in profile.portable and not (profile.packages or Supply()).may_have(package):
        severity: Severity = "warning" if shared.open_ended else "error"
        report.in_file(severity, path, f"{uses}, which no requirement names.", fix)


def _is_refused(kind: str) -> bool:
    return kind in _SCALARS or (
        kind.startswith(("Dict[", "List[", "Tuple[")) and kind != "List[str]"
    )


def _feeds(report: ModelFindings, path: str, arguments: dict[str, str]) -> str:
    given = counted(len(report.config.input) + len(fed_by_triton(report.config)), "input")
    return f"{path} has `forward({', '.join(arguments)})`, and the config feeds it {given}."


def _type(annotation: ast.expr | None) -> str:
    return ast.unparse(annotation) if annotation else "Tensor"


def read_forward(path: Path) -> ast.FunctionDef | None:
    """The top module's `forward`, if the archive has the usual form."""
    return _read(path, operators=False)[0]


def _read(path: Path, *, operators: bool) -> tuple[ast.FunctionDef | None, list[str]]:
    try:
        with zipfile.ZipFile(path) as archive:
            root = archive.namelist()[0].partition("/")[0]
            with archive.open(f"{root}/data.pkl") as pickled:
                top = _TOP_CLASS.match(pickled.read(512))
            if not top:
                return None, []
            own = f"{root}/code/{top[1].decode().replace('.', '/')}.py"
            with archive.open(own) as stream:
                code = stream.read(MOST_BYTES)
            packages = _packages(archive, own, code) if operators else []
        # Only the signature is parsed: the rest is not always Python.
        pattern = rf"^class {top[2].decode()}\(.*\n(?:[ \n].*\n?)*"
        body = re.search(pattern, code.decode(), re.MULTILINE)
        signature = body and re.search(r"^  (def forward\((?s:.*?)\) -> .*:)$", body[0], re.M)
        function = ast.parse(f"{signature[1]} ...").body[0] if signature else None
    except (OSError, LookupError, ValueError, SyntaxError, RuntimeError, EOFError):
        return None, []
    except (zipfile.BadZipFile, zlib.error):
        return None, []
    return function if isinstance(function, ast.FunctionDef) else None, packages


def _packages(archive: zipfile.ZipFile, own: str, code: bytes) -> list[str]:
    """`code` is that of the file `own`, which has been read already."""
    found, left = set(_OPERATORS.findall(code)), _MOST_CODE_BYTES
    for entry in archive.infolist():
        if left > 0 and entry.filename.endswith(".py") and entry.filename != own:
            with archive.open(entry) as stream:
                found.update(_OPERATORS.findall(stream.read(left)))
            left -= entry.file_size
    return sorted(name.decode() for name in found)
