"""The sequence batcher: its strategy, control inputs and implicit state."""

import math
from typing import Any

from tritonup.check.batching import check_preferred_sizes
from tritonup.check.report import ModelFindings, element_bytes, type_name
from tritonup.repository.findings import quoted
from tritonup.repository.pbtxt import Where

_KEY = "sequence_batching"
_FALSE_TRUE = ("int32_false_true", "fp32_false_true", "bool_false_true")
_ID_TYPES = ("TYPE_UINT64", "TYPE_INT64", "TYPE_UINT32", "TYPE_INT32", "TYPE_STRING")


def check_sequences(report: ModelFindings) -> None:
    batcher = report.config.sequence_batching
    check_preferred_sizes(report, (_KEY, "oldest"), batcher.oldest.preferred_batch_size)
    if not 0 <= batcher.direct.minimum_slot_utilization <= 1:
        where = (_KEY, "direct", "minimum_slot_utilization")
        report.error(where, "`minimum_slot_utilization` is a share.", "Set it between 0 and 1.")
    _check_controls(report, batcher)
    initialized = set()
    for index, state in enumerate(batcher.state):
        if state.initial_state and state.input_name in initialized:
            cause = f"The state `{state.input_name}` is listed twice."
            report.error((_KEY, "state", index, "input_name"), cause, "Remove one.")
        elif state.initial_state:
            initialized.add(state.input_name)
        if report.source.document.sure(_KEY, "state", index):
            _check_state(report, (_KEY, "state", index), state)


def fed_by_triton(config: Any) -> list[str]:
    """The inputs that Triton makes itself: controls, states and batch inputs."""
    batcher = config.sequence_batching
    return [
        *(control.name for control in batcher.control_input),
        *(state.input_name for state in batcher.state),
        *(name for made in config.batch_input for name in made.target_name),
    ]


def _check_controls(report: ModelFindings, batcher: Any) -> None:
    names, kinds = set(), set()
    for index, tensor in enumerate(batcher.control_input):
        where = (_KEY, "control_input", index)
        if not tensor.name:
            report.error((*where, "name"), "A control input has no `name`.", "Give it one.")
        elif tensor.name in names:
            cause = f"The control input `{tensor.name}` is listed twice."
            report.error((*where, "name"), cause, "Give each control a tensor of its own.")
        names.add(tensor.name)
        for place, control in enumerate(tensor.control):
            at = (*where, "control", place)
            if not report.source.document.sure(*at) or control.kind not in control.Kind.values():
                continue
            kind = control.Kind.Name(control.kind)
            if kind in kinds:
                report.error(at, f"There are two controls of the kind {kind}.", "Remove one.")
            kinds.add(kind)
            _check_control(report, at, kind, control)


def _check_control(report: ModelFindings, where: Where, kind: str, control: Any) -> None:
    given = [key for key in _FALSE_TRUE if getattr(control, key)]
    if kind == "CONTROL_SEQUENCE_CORRID":
        if given:
            report.error(where, f"{kind} takes no `{given[0]}`.", "Give it only a `data_type`.")
        elif type_name(control.data_type) not in _ID_TYPES:
            cause = f"A sequence's id cannot be {type_name(control.data_type)}."
            report.error((*where, "data_type"), cause, f"Use one of {quoted(_ID_TYPES)}.")
    elif len(given) != 1:
        cause = f"{kind} needs exactly one of {quoted(_FALSE_TRUE)}."
        report.error(where, cause, "Write, for example, `int32_false_true: [ 0, 1 ]`.")
    elif len(getattr(control, given[0])) != 2:
        cause = f"`{given[0]}` needs exactly two values."
        report.error((*where, given[0]), cause, "Give the one for false, then the one for true.")


def _check_state(report: ModelFindings, where: Where, state: Any) -> None:
    label = f"The initial state of `{state.input_name}`"
    if len(state.initial_state) > 1:
        report.error((*where, "initial_state", 1), f"{label} is given twice.", "Remove one.")
    for initial in state.initial_state[:1]:
        at, dims = (*where, "initial_state", 0), list(initial.dims)
        if not initial.name:
            report.error(at, f"{label} has no `name`.", "Give it one.")
        if initial.data_type != state.data_type:
            cause = f"{label} is {type_name(initial.data_type)}."
            report.error(at, cause, f"Make it {type_name(state.data_type)}, like the state.")
        if min(dims, default=0) < 0 or not fits(dims, state.dims):
            cause = f"{label} has the dims {dims}, and the state has {list(state.dims)}."
            report.error((*at, "dims"), cause, "Use the state's dims, with a size for each -1.")
        elif initial.HasField("data_file"):
            check_data_file(
                report, (*at, "data_file"), f"initial_state/{initial.data_file}", initial
            )
        elif not initial.HasField("zero_data"):
            report.error(at, f"{label} has no data.", "Add `zero_data: true` or a `data_file`.")


def fits(actual: Any, allowed: Any) -> bool:
    """Whether a shape is one of those that `allowed`, in which -1 is any size, stands for."""
    return len(actual) == len(allowed) and all(
        want in (-1, size) for size, want in zip(actual, allowed, strict=True)
    )


def check_data_file(report: ModelFindings, where: Where, path: str, tensor: Any) -> None:
    """The file must exist, and hold all of the tensor."""
    size = report.require_file(where, path, "The data file")
    needed = math.prod(tensor.dims[:64]) * element_bytes(tensor.data_type)
    if size is not None and size < needed:
        cause = f"`{path}` has {size:,} bytes, and the tensor needs {needed:,}."
        report.error(where, cause, "Write the tensor's raw bytes to it, or correct the dims.")
