"""A config against the `forward` of its TorchScript archive, which is read as text."""

import ast
import re
import zipfile
import zlib
from pathlib import Path

from tritonup.check.report import ModelFindings
from tritonup.check.sequences import fed_by_triton
from tritonup.repository.text import MOST_BYTES
from tritonup.text import counted

# The pickle's first instruction names the module's class.
_TOP_CLASS = re.compile(rb"\x80\x02c(__torch__[\w.]*)\n(\w+)\n")


def check_torchscript(report: ModelFindings, path: str) -> None:
    config = report.config
    forward = read_forward(report.path(path))
    if not forward or not config.input or not report.sure("input", "sequence_batching"):
        return
    arguments = forward.args.args[1:]
    types = [ast.unparse(each.annotation) if each.annotation else "" for each in arguments]
    if any(kind.startswith("Dict[") for kind in types):
        return
    without_default = types[: len(types) - len(forward.args.defaults)]
    least = sum(not kind.startswith("Optional[") for kind in without_default)
    given = len(config.input) + len(fed_by_triton(config))
    if given == len(arguments):
        return
    names = ", ".join(each.arg for each in arguments)
    cause = f"{path} has `forward({names})`, and the config feeds it {counted(given, 'input')}."
    if least <= given < len(arguments):
        report.warn(("input",), cause, "NVIDIA's backend wants one input for every argument.")
    else:
        report.error(("input",), cause, "List one input for each argument.")


def read_forward(path: Path) -> ast.FunctionDef | None:
    """The top module's `forward`, if the archive has the usual form."""
    try:
        with zipfile.ZipFile(path) as archive:
            root = archive.namelist()[0].partition("/")[0]
            with archive.open(f"{root}/data.pkl") as pickled:
                top = _TOP_CLASS.match(pickled.read(512))
            if not top:
                return None
            with archive.open(f"{root}/code/{top[1].decode().replace('.', '/')}.py") as code:
                text = code.read(MOST_BYTES).decode()
        # Only the signature is parsed: the rest is not always Python.
        body = re.search(rf"^class {top[2].decode()}\(.*\n(?:[ \n].*\n?)*", text, re.MULTILINE)
        signature = body and re.search(r"^  (def forward\((?s:.*?)\) -> .*:)$", body[0], re.M)
        function = ast.parse(f"{signature[1]} ...").body[0] if signature else None
    except (OSError, LookupError, ValueError, SyntaxError, RuntimeError, EOFError):
        return None
    except (zipfile.BadZipFile, zlib.error):
        return None
    return function if isinstance(function, ast.FunctionDef) else None
