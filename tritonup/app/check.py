"""Find an app's mistakes without running it."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path

from tritonup.app.source import AppSource
from tritonup.repository.findings import Finding, error, warning
from tritonup.repository.text import MOST_BYTES, may_be_newer_python

_ALWAYS_SET = ("HOME", "PATH", "PWD")


def check_app(source: AppSource, env: Collection[str] | None) -> list[Finding]:
    """`env` has the names of the stack's variables, if there is a stack."""
    script, files = source.spec.script, source.listing.files
    if source.script not in files or files[source.script].st_size > MOST_BYTES:
        return source.findings
    findings = list(source.findings)
    code = script.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except (SyntaxError, ValueError) as reason:
        return [*findings, _not_python(script, code, reason)]
    except (RecursionError, MemoryError):
        return findings
    findings += _about_triton(source)
    findings += _about_imports(source, tree)
    if not source.spec.args:
        findings += _about_arguments(script, tree)
    if env is not None:
        findings += _about_variables(script, tree, env)
    return findings


def _not_python(script: Path, code: bytes, reason: Exception) -> Finding:
    if b"\0" in code:
        return error(script, "It is not UTF-8 text.", "Save it as UTF-8.", 1)
    cause = f"It is not valid Python: {getattr(reason, 'msg', reason)}."
    line, text = getattr(reason, "lineno", None) or 1, getattr(reason, "text", None) or ""
    if may_be_newer_python(text):
        return warning(script, cause, "Correct it, unless the server's Python is newer.", line)
    return error(script, cause, "Correct it.", line)


def _about_triton(source: AppSource) -> Iterator[Finding]:
    remote = False
    for path, status in source.listing.files.items():
        if (path.endswith(".py") or path == source.script) and status.st_size <= MOST_BYTES:
            code = (source.spec.folder / path).read_bytes()
            if b"pytriton" in code and re.search(rb"\bTriton\b", code):
                return
            remote = remote or b"RemoteTriton" in code
    if remote:
        cause = "It uses `RemoteTriton`, which needs a server that something else has started."
        yield error(source.spec.script, cause, "Use `Triton()` in its place.")
    else:  # A requirement may do it.
        cause = "None of the app's files creates a PyTriton `Triton` object."
        yield warning(source.spec.script, cause, "Set `app` to the script that binds the models.")


def _about_imports(source: AppSource, tree: ast.Module) -> Iterator[Finding]:
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and node.level:
            cause = "Python does not allow a relative import in a script."
            yield error(source.spec.script, cause, "Name the module in full.", node.lineno)


def _about_arguments(script: Path, tree: ast.Module) -> Iterator[Finding]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(attr="add_argument"), [ast.Constant(str(name)), *_], keys):
                given = {key.arg: getattr(key.value, "value", None) for key in keys}
                positional = not name.startswith("-") and given.get("nargs") not in ("?", "*")
                if positional or given.get("required") is True:
                    cause = f"The script requires the argument `{name}`."
                    yield warning(script, cause, "Give it in `appArgs`.", node.lineno)


def _about_variables(script: Path, tree: ast.Module, env: Collection[str]) -> Iterator[Finding]:
    """`os.environ["NAME"]` raises where the shell's own variables are missing."""
    needed: dict[str, int] = {}
    handled = {*env, *_ALWAYS_SET}
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(ast.Attribute(attr="environ"), ast.Constant(str(name)), ast.Load()):
                needed.setdefault(name, node.lineno)
            case (
                ast.Subscript(ast.Attribute(attr="environ"), ast.Constant(str(name)))
                | ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()])
                | ast.Call(ast.Attribute(attr="setdefault"), [ast.Constant(str(name)), *_])
            ):
                handled.add(name)
    for name, line in needed.items():
        if name not in handled:
            cause = f"It reads the variable {name}, which `env` lacks. No .env file is deployed."
            yield warning(
                script, cause, f"Run `pulumi config set --secret --path env.{name}`.", line
            )
