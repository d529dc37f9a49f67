"""Calls from one model's code to another model."""

from collections.abc import Collection

from tritonup.check.profile import ServerProfile
from tritonup.check.report import ModelFindings
from tritonup.check.shipment import Code, Say
from tritonup.code.scopes import argument, last_name
from tritonup.errors import suggest
from tritonup.repository.config import composed
from tritonup.repository.findings import Severity, quoted
from tritonup.repository.selection import Selection

_CLIENTS = ("ModelClient", "FuturesModelClient", "AsyncioModelClient", "DecoupledModelClient")
_ONLY_SURE = (
    "This target loads only a model that every request calls. Make the call without a condition, "
    "or use another target."
)
_HERE = ("localhost", "127.0.0.1", "0.0.0.0")


def check_calls(
    report: ModelFindings, code: list[Code], selection: Selection, profile: ServerProfile | None
) -> None:
    source, folder = report.source, report.source.folder.parent
    for name, call in source.callees.items():
        fails = call.sure and not any(each.program.survives_failed_calls for each in code)
        severity: Severity = "error" if fails else "warning"
        limited = profile and profile.one_caller
        if name not in selection.sources:
            there = [composed(path.name) for path in folder.iterdir() if path.is_dir()]
            if name in there:
                cause = f"It may call `{name}`, which `models` leaves out."
                fix = _ONLY_SURE if limited else "Add it to `models`, if this stack needs it."
                report.in_file("warning", call.path, cause, fix, call.line)
            elif call.exact:
                fix = suggest(name, there).strip() or "Add that model, or correct the name."
                cause = f"It calls the model `{name}`, which is not in {folder}."
                report.in_file(severity, call.path, cause, fix, call.line)
        elif limited and len(asked := _entry_points(selection)) > 1:
            first = [each for each in asked if source.name in _parts(selection, each)]
            cause = (
                f"It calls `{name}`, and the stack serves {quoted(asked)}. On this target, code "
                "can call another model only if the stack serves just one."
            )
            alone = (first or [source.name])[0]
            fix = (
                f"Run `pulumi config set models {alone}`, which deploys what that calls too. "
                "Serve any other model from another stack."
            )
            report.in_file(severity, call.path, cause, fix if call.sure else _ONLY_SURE, call.line)
        elif call.sure and name not in selection.selected:
            cause = f"It calls `{name}`, which is therefore deployed too."
            report.in_file("note", call.path, cause, "`models` need not name it.", call.line)


def _entry_points(selection: Selection) -> list[str]:
    members = {member for source in selection.sources.values() for member in source.members}
    return [name for name in selection.selected if name not in members]


def _parts(selection: Selection, name: str) -> Collection[str]:
    found, pending = set[str](), [name]
    while pending:
        if (part := pending.pop()) in selection.sources and part not in found:
            found.add(part)
            pending += [*selection.sources[part].members, *selection.sources[part].callees]
    return found


def check_own_calls(code: Code, say: Say) -> None:
    """An app's Triton serves only what the script binds, and no model repository."""
    program = code.program
    bound = {use.value for use in program.given_to("bind", 0, "model_name")}
    if not program.whole or not bound or "" in bound:
        return
    for call, scope, _ in program.whole.calls:
        if last_name(call.func) not in _CLIENTS:
            continue
        url = program.strings.exact(argument(call, 0, "url"), scope) or ""
        name = program.strings.exact(argument(call, 1, "model_name"), scope)
        if name and name not in bound and url.rpartition("//")[2].partition(":")[0] in _HERE:
            cause = f"It calls `{name}` on its own server, which has only {quoted(sorted(bound))}."
            fix = suggest(name, bound).strip() or "Bind that model in this script too."
            say("warning", scope.module.path, cause, fix, call.lineno)
