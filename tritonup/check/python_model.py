"""A Python model's `model.py`, which is parsed and never run."""

import ast
import re
import sys
import warnings
from contextlib import suppress

from tritonup.check.report import ModelFindings
from tritonup.repository.findings import FaultyFile
from tritonup.repository.text import may_be_newer_python, read_text, to_bytes

_CLASS = "TritonPythonModel"
_MODEL_FOLDER = "$$TRITON_MODEL_DIRECTORY/"


def check_python(report: ModelFindings, path: str) -> bool:
    """Returns whether the model may complete its own config."""
    try:
        text = read_text(report.path(path))
    except FaultyFile as fault:
        report.in_file(
            "note", path, f"{fault.finding.cause} It was not checked.", fault.finding.fix
        )
        return True
    if not (module := _parse(report, path, text)):
        return True
    _check_helpers(report, path, module)
    if text.count(_CLASS) == 0 and not re.search(r"import\s+\*|__getattr__|globals\(\)", text):
        fix = "Triton serves the class of that name, through its `execute` method."
        report.in_file("error", path, f"It has no class `{_CLASS}`.", fix, 1)
    found = [n for n in module.body if isinstance(n, ast.ClassDef) and n.name == _CLASS]
    if len(found) != 1 or found[0].decorator_list:
        return True
    if any(ast.unparse(base) != "object" for base in found[0].bases):
        return True
    if not re.search(r"\bexecute\b", text):
        cause = f"`{_CLASS}` has no `execute`, so every request would fail."
        report.in_file("warning", path, cause, "Add `execute(self, requests)`.", found[0].lineno)
    return "auto_complete_config" in text


def check_environment(report: ModelFindings) -> None:
    """A packed environment that the config names."""
    key, parameters = "EXECUTION_ENV_PATH", report.config.parameters
    value = parameters[key].string_value if key in parameters else ""
    if value.startswith(_MODEL_FOLDER):
        path = value.removeprefix(_MODEL_FOLDER).rstrip("/")
        if path not in report.source.listing.folders:  # It may be unpacked already.
            report.require_file(("parameters", key), path, "The environment")
    elif value:
        cause = f"`{key}` is outside the model's folder, so it is not deployed."
        report.warn(("parameters", key), cause, f"Start it with `{_MODEL_FOLDER}`.")


def _check_helpers(report: ModelFindings, path: str, module: ast.Module) -> None:
    """The modules beside it that it imports whatever happens."""
    names = [each.name for n in module.body if isinstance(n, ast.Import) for each in n.names]
    names += [n.module for n in module.body if isinstance(n, ast.ImportFrom) and n.module]
    for name in dict.fromkeys(names):
        helper = f"{path.rpartition('/')[0]}/{name.replace('.', '/')}.py"
        if helper != path and helper in report.source.listing.files:
            with suppress(FaultyFile):
                _parse(report, helper, read_text(report.path(helper)))


def _parse(report: ModelFindings, path: str, text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(to_bytes(text))
    except SyntaxError as reason:
        line = reason.lineno or 1
        doubt = any(map(may_be_newer_python, text.split("\n")[max(line - 3, 0) : line]))
        report.in_file(
            "warning" if doubt else "error",
            path,
            f"It is not valid Python {sys.version_info[0]}.{sys.version_info[1]}: {reason.msg}.",
            "Correct it, unless the server's Python is newer." if doubt else "Correct it.",
            line,
        )
    except (ValueError, RecursionError, MemoryError):
        report.in_file("note", path, "It nests too deeply to be checked.", "Simplify it.")
    return None
