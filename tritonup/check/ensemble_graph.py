"""An ensemble's own wiring: every tensor has one source and a use, and nothing goes round."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from tritonup.check.report import ModelFindings
from tritonup.errors import suggest
from tritonup.repository.findings import quoted
from tritonup.repository.pbtxt import Where

STEP = ("ensemble_scheduling", "step")
_MOST_UNFED = 50  # Each takes a search for the name that was meant.


def check_ensemble_graph(report: ModelFindings) -> None:
    config = report.config
    for key in ("instance_group", "optimization", "model_warmup"):
        if config.HasField(key) if key == "optimization" else getattr(config, key):
            report.error((key,), f"An ensemble cannot have `{key}`.", "Move it to the members.")
    steps = config.ensemble_scheduling.step
    if not steps:
        report.error(STEP, "The ensemble has no `step`.", "Add one for each member.")
    whole = True
    for index, step in enumerate(steps):
        for key in ("model_name", "input_map", "output_map"):
            if not getattr(step, key):
                report.error((*STEP, index, key), f"Step {index + 1} has no `{key}`.", "Add it.")
                whole &= key == "model_name"
    if steps and whole and report.sure("input", "output", "ensemble_scheduling"):
        _check_flow(report, steps)


def in_order(steps: Any, given: Iterable[str]) -> list[int]:
    """The steps that can run when the tensors `given` exist, each after those that feed it."""
    ready = set(given)
    waits = [set(step.input_map.values()) - ready for step in steps]
    readers = defaultdict(list)
    for index, tensors in enumerate(waits):
        for tensor in tensors:
            readers[tensor].append(index)
    order = [index for index, tensors in enumerate(waits) if not tensors]
    for index in order:  # It grows on the way.
        for tensor in steps[index].output_map.values():
            for reader in readers.pop(tensor, ()):
                waits[reader].discard(tensor)
                if not waits[reader]:
                    order.append(reader)
    return order


def _check_flow(report: ModelFindings, steps: Any) -> None:
    inputs = {t.name: ("input", i) for i, t in enumerate(report.config.input) if t.name}
    outputs = {t.name: ("output", i) for i, t in enumerate(report.config.output) if t.name}
    written: dict[str, Where] = {}
    read: dict[str, Where] = {}
    for index, step in enumerate(steps):
        for key, tensor in sorted(step.input_map.items()):
            read.setdefault(tensor, (*STEP, index, "input_map", key))
        for key, tensor in sorted(step.output_map.items()):
            where = (*STEP, index, "output_map", key)
            if tensor in written:
                cause = f"The tensor `{tensor}` is written twice."
                report.error(where, cause, "Give each result a name of its own.")
            elif tensor in inputs:
                cause = f"The tensor `{tensor}` is both the ensemble's input and a step's result."
                report.warn(where, cause, "Rename the result.")
            written.setdefault(tensor, where)

    used = read.keys() | outputs.keys()
    unused = {name: at for name, at in {**inputs, **written}.items() if name not in used}
    unfed = {n: at for n, at in {**outputs, **read}.items() if n not in written and n not in inputs}
    for name, at in list(unfed.items())[:_MOST_UNFED]:
        cause = f"No step writes the tensor `{name}`, and it is not an input of the ensemble."
        fix = suggest(name, list(unused)[:200]).strip()
        fix = fix or "In a map, `key` is the tensor's name in the member, `value` in the ensemble."
        report.error(at, cause, fix)
    if len(unfed) > _MOST_UNFED:
        report.leave_out("error", len(unfed) - _MOST_UNFED)
    for name, at in unused.items():
        cause = f"No step reads the tensor `{name}`, and it is not an output of the ensemble."
        report.error(at, cause, "Use it, or remove it.")
    for name in sorted(inputs.keys() & outputs.keys() - read.keys() - written.keys()):
        cause = f"The tensor `{name}` is both an input and an output, and no step uses it."
        report.error(inputs[name], cause, "Let a step read it, or remove it.")

    runnable = set(in_order(steps, [*inputs, *unfed]))
    stuck = [
        index
        for index, step in enumerate(steps)
        if index not in runnable and not set(step.output_map.values()) <= inputs.keys()
    ]
    if stuck:
        names = quoted(dict.fromkeys(steps[index].model_name for index in stuck))
        cause = f"The steps of {names} never run: their tensors form a cycle."
        report.error((*STEP, stuck[0]), cause, "Feed the first of them from an ensemble input.")
