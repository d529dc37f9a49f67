"""A Python model's `model.py`, which is parsed and never run."""

import ast
import re
import sys
from contextlib import suppress

from tritonup.check.report import ModelFindings
from tritonup.check.shipment import Code, Say
from tritonup.code.flow import MODEL_CLASS
from tritonup.code.modules import parse
from tritonup.code.program import Program
from tritonup.code.scopes import Module
from tritonup.repository.findings import FaultyFile
from tritonup.repository.text import may_be_newer_python, read_text


def check_python(report: ModelFindings, path: str, code: list[Code] | None = None) -> bool:
    """Returns whether the model may complete its own config. What it needs is added to `code`."""
    try:
        text = read_text(report.path(path))
    except FaultyFile as fault:
        report.in_file(
            "note", path, f"{fault.finding.cause} It was not checked.", fault.finding.fix
        )
        return True
    if not (module := _parse(report.in_file, path, text)):
        return True
    source = report.source
    program = Program(source.folder, source.listing.files, path, path.partition("/")[0])
    program.modules.adopt(Module(path, text, module))
    check_helpers(program, report.in_file)
    if code is not None:
        code.append(Code(program))
    if MODEL_CLASS not in text and not re.search(r"import\s+\*|__getattr__|globals\(\)", text):
        fix = "Triton serves the class of that name, through its `execute` method."
        report.in_file("error", path, f"It has no class `{MODEL_CLASS}`.", fix, 1)
    found = [n for n in module.body if isinstance(n, ast.ClassDef) and n.name == MODEL_CLASS]
    if len(found) != 1 or found[0].decorator_list:
        return True
    if any(ast.unparse(base) != "object" for base in found[0].bases):
        return True
    if not re.search(r"\bexecute\b", text):
        cause = f"`{MODEL_CLASS}` has no `execute`, so every request would fail."
        report.in_file("warning", path, cause, "Add `execute(self, requests)`.", found[0].lineno)
    return "auto_complete_config" in text


def check_helpers(program: Program, say: Say) -> None:
    """The modules beside it that it imports whatever happens."""
    for path in sorted(program.sure.unread) if program.sure else ():
        with suppress(FaultyFile):
            _parse(say, path, read_text(program.modules.folder / path))


def _parse(say: Say, path: str, text: str) -> ast.Module | None:
    try:
        return parse(text)
    except SyntaxError as reason:
        line = reason.lineno or 1
        doubt = any(map(may_be_newer_python, text.split("\n")[max(line - 3, 0) : line]))
        say(
            "warning" if doubt else "error",
            path,
            f"It is not valid Python {sys.version_info[0]}.{sys.version_info[1]}: {reason.msg}.",
            "Correct it, unless the server's Python is newer." if doubt else "Correct it.",
            line,
        )
    except (ValueError, RecursionError, MemoryError):
        say("note", path, "It nests too deeply to be checked.", "Simplify it.", None)
    return None
