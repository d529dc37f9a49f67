"""The samples of an app, against the `bind` calls that its code spells out."""

import ast
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tritonup.app.samples import misplaced_samples, sample_folder_of
from tritonup.app.source import AppSource, sample_folders
from tritonup.check.profile import ServerProfile
from tritonup.check.proof import Input, lacks_sample, remark_on_waivers
from tritonup.code.scopes import last_name
from tritonup.repository.findings import FaultyFile, Finding, quoted, warning
from tritonup.repository.sample import SAMPLE, read_sample
from tritonup.repository.text import MOST_BYTES

_OF_BIND = ("model_name", "infer_func", "inputs")
_OF_TENSOR = ("shape", "dtype", "name", "optional")
_TEXT_TYPES = ("bytes", "bytes_", "object", "object_", "str", "str_", "string_")


@dataclass(frozen=True)
class _Bind:
    file: Path
    line: int
    name: str | None
    """None where only running the code would tell, as with `inputs`."""
    inputs: list[Input] | None
    """The required ones."""


def check_app_samples(source: AppSource, profile: ServerProfile | None) -> list[Finding]:
    """Only warnings, since the code may bind other models than it seems to."""
    script, binds = source.spec.script, list(_binds(source))
    names = list(dict.fromkeys(bind.name or f"MODEL{bind.line}" for bind in binds))
    all_named = bool(binds) and all(bind.name for bind in binds)
    waived = profile.settings.skip_proof if profile else ()
    if profile:
        remark_on_waivers(profile, names if all_named else waived, "warning")
    findings = []
    if all_named:
        # One sample beside the script is right if only one of the calls is reached.
        misplaced = (f for f in misplaced_samples(script, names) if f.file.name != SAMPLE)
        findings += [replace(finding, severity="warning") for finding in misplaced]
    shared, own = script.with_name(SAMPLE).is_file(), sample_folders(script)
    for bind in binds:
        if bind.inputs is None or (bind.name in waived if bind.name else waived or own):
            continue
        folder = sample_folder_of(script, bind.name or "MODEL", names)
        if (folder / SAMPLE).is_file():
            findings += _about_sample(bind, bind.inputs, folder)
        elif not shared:
            model = f"`{bind.name}`" if bind.name else "This model"
            if told := lacks_sample(folder, bind.inputs, model):
                findings.append(warning(bind.file, *told, bind.line))
    return findings


def _about_sample(bind: _Bind, inputs: list[Input], folder: Path) -> Iterator[Finding]:
    with suppress(FaultyFile):  # It is reported where the app is read.
        sample = read_sample(folder)
        if sample and (missing := [name for name, *_ in inputs if name not in sample.inputs]):
            cause = f"It has no value for {quoted(missing)}, which {bind.file.name} binds."
            yield warning(folder / SAMPLE, cause, "Add one under `inputs`.", 1)


def _binds(source: AppSource) -> Iterator[_Bind]:
    """Those of the script, or of its modules if it has none: a folder may hold other scripts."""
    files = source.listing.files
    found = _binds_in(source.spec.script) if source.script in files else []
    yield from found
    for path in () if found or not source.script else files:
        if path.endswith(".py") and path != source.script:
            yield from _binds_in(source.spec.folder / path)


def _binds_in(file: Path) -> list[_Bind]:
    try:
        if file.stat().st_size > MOST_BYTES or b".bind(" not in (code := file.read_bytes()):
            return []
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(code)))
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    constants, found = _assigned_once(nodes), []
    for node in nodes:
        if isinstance(node, ast.Call) and last_name(node.func) == "bind":
            given = _arguments(node, _OF_BIND, constants)
            if "inputs" in given:
                name, inputs = (
                    _literal(given.get("model_name")),
                    _inputs(given["inputs"], constants),
                )
                found.append(
                    _Bind(file, node.lineno, name if isinstance(name, str) else None, inputs)
                )
    return found


def _inputs(listed: ast.expr, constants: Mapping[str, ast.expr]) -> list[Input] | None:
    if not isinstance(listed, ast.List | ast.Tuple):
        return None
    inputs: list[Input] = []
    for number, item in enumerate(listed.elts, 1):
        if not (isinstance(item, ast.Call) and last_name(item.func) == "Tensor"):
            return None
        given = _arguments(item, _OF_TENSOR, constants)
        name = _literal(given["name"]) if "name" in given else f"INPUT_{number}"  # PyTriton's.
        if not (isinstance(name, str) and "dtype" in given):
            return None
        sizes = map(_literal, getattr(given.get("shape"), "elts", ()))
        dims = [size if isinstance(size, int) else 1 for size in sizes]
        kind = last_name(given["dtype"])
        if "optional" not in given or _literal(given["optional"]) is False:
            inputs.append((name, "BYTES" if kind in _TEXT_TYPES else kind.upper().strip("_"), dims))
    return inputs


def _assigned_once(nodes: list[ast.AST]) -> dict[str, ast.expr]:
    values: dict[str, ast.expr] = {}
    stores: Counter[str] = Counter()
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value):
                values[name] = value
            case ast.Name(name, ast.Store()) | ast.arg(name):
                stores[name] += 1
    return {name: value for name, value in values.items() if stores[name] == 1}


def _arguments(
    call: ast.Call, order: tuple[str, ...], constants: Mapping[str, ast.expr]
) -> dict[str, ast.expr]:
    given = dict(zip(order, call.args, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    return {
        key: constants.get(value.id, value) if isinstance(value, ast.Name) else value
        for key, value in given.items()
    }


def _literal(node: ast.expr | None) -> object:
    try:
        return node and ast.literal_eval(node)
    except (ValueError, TypeError, RecursionError):
        return None
