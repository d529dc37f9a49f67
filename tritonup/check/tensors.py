"""Inputs and outputs: their names, types, shapes and reshapes."""

from collections.abc import Sequence
from typing import Any

from tritonup.check.report import ModelFindings, type_name
from tritonup.errors import suggest
from tritonup.repository.findings import quoted
from tritonup.repository.pbtxt import Where

_VARIES = "A size is 1 or more, or -1 if it varies."


def check_tensors(report: ModelFindings, *, completed: bool, open_ended: bool) -> None:
    """The backend may fill in a tensor's fields if `completed`, and add tensors if `open_ended`."""
    config = report.config
    if config.max_batch_size < 0:
        fix = "Use 0 for a model that does not batch."
        report.error(("max_batch_size",), "`max_batch_size` is negative.", fix)
    for side in ("input", "output"):
        seen, labelled = set(), set()
        for index, tensor in enumerate(getattr(config, side)):
            where, label = (side, index), f"The {side} `{tensor.name}`"
            if not tensor.name:
                label = f"{side.capitalize()} {index + 1}"
                report.error((*where, "name"), f"{label} has no `name`.", "Give it one.")
            elif tensor.name in labelled and tensor.label_filename:
                report.error((*where, "name"), f"{label} is given labels twice.", "Remove one.")
            elif tensor.name in seen:
                report.warn(
                    (*where, "name"),
                    f"{label} is listed twice.",
                    "Remove one, or requests may fail.",
                )
            seen.add(tensor.name)
            if side == "output" and tensor.label_filename:
                labelled.add(tensor.name)
            _check_presence(report, where, label, tensor, completed=completed)
            if tensor.dims and report.source.document.sure(*where, "dims"):
                _check_shape(report, where, label, tensor, open_ended=open_ended)
            _check_options(report, where, label, tensor)
    _check_batch_tensors(report, open_ended=open_ended)


def _check_presence(
    report: ModelFindings, where: Where, label: str, tensor: Any, *, completed: bool
) -> None:
    for key, example in (("data_type", "TYPE_FP32"), ("dims", "[ 1 ]")):
        if not getattr(tensor, key):
            fix = f"Add one, such as `{key}: {example}`"
            if completed:
                cause = f"{label} has no `{key}`, so the backend must supply it."
                report.add("note", (*where, key), cause, f"{fix}, if it does not.")
            else:
                report.error((*where, key), f"{label} has no `{key}`.", f"{fix}.")


def _check_shape(
    report: ModelFindings, where: Where, label: str, tensor: Any, *, open_ended: bool
) -> None:
    dims, shape = list(tensor.dims), list(tensor.reshape.shape)
    if any(size < 1 and size != -1 for size in dims):
        report.error((*where, "dims"), f"{label} has the dims {dims}.", _VARIES)
        return
    if where[0] == "input" and tensor.format and len(dims) != 3:
        cause = f"{label} has an image format, which needs 3 dims, and it has {len(dims)}."
        report.error((*where, "format"), cause, "Leave the batch out of `dims`, or drop `format`.")
    if tensor.is_non_linear_format_io and len(dims) != 3:
        cause = f"{label} has a non-linear format, which needs 3 dims, and it has {len(dims)}."
        report.error((*where, "is_non_linear_format_io"), cause, "Give it 3 dims.")
    if not tensor.HasField("reshape"):
        return
    at = (*where, "reshape")
    if any(size < 1 and size != -1 for size in shape):
        report.error(at, f"{label} is reshaped to {shape}.", _VARIES)
    elif _runs(dims) != _runs(shape):
        rule = (
            "the same -1s, with as many elements between them"
            if -1 in dims + shape
            else f"as many elements, not {_runs(dims)[0]} and {_runs(shape)[0]}"
        )
        report.error(
            at, f"{label} cannot be reshaped from {dims} to {shape}.", f"Both need {rule}."
        )
    elif not shape and not report.config.max_batch_size and report.sure("max_batch_size"):
        report.add(
            "warning" if open_ended else "error",
            at,
            f"{label} is reshaped to a scalar, which only a model that batches can have.",
            "Remove `reshape`, or set `max_batch_size`.",
        )


def _runs(shape: Sequence[int]) -> list[int]:
    """The number of elements before, between and after the sizes that vary."""
    runs = [1]
    for size in shape:
        if size == -1:
            runs.append(1)
        else:
            runs[-1] = runs[-1] * size % 2**64  # As Triton's integers do, and it bounds the work.
    return runs


def _check_options(report: ModelFindings, where: Where, label: str, tensor: Any) -> None:
    if report.source.backend not in ("", "tensorrt") and report.config.platform != "tensorrt_plan":
        for key in ("is_shape_tensor", "is_non_linear_format_io"):
            if getattr(tensor, key):
                cause = f"{label} sets `{key}`, which only TensorRT has."
                report.error((*where, key), cause, "Remove it.")
    if where[0] == "output" and tensor.label_filename:
        report.require_file((*where, "label_filename"), tensor.label_filename, "The label file")


def _check_batch_tensors(report: ModelFindings, *, open_ended: bool) -> None:
    config = report.config

    def require_listed(where: Where, name: str, side: str) -> None:
        names = [tensor.name for tensor in getattr(config, side)]
        if name not in names and report.sure(side) and not open_ended:
            fix = suggest(name, names).strip() or f"The {side}s are {quoted(names)}."
            report.error(where, f"`{where[-1]}` names `{name}`, which is not an {side}.", fix)

    for key in ("batch_input", "batch_output"):
        for index, made in enumerate(getattr(config, key)):
            sources = (key, index, "source_input")
            if len(made.source_input) != 1:
                cause = f"A `{key}` has {len(made.source_input)} source inputs."
                report.error(sources, cause, "Give it exactly one `source_input`.")
            else:
                require_listed(sources, made.source_input[0], "input")
    for index, made in enumerate(config.batch_input):
        if type_name(made.data_type) not in ("TYPE_INT32", "TYPE_FP32"):
            cause = f"A `batch_input` cannot be {type_name(made.data_type)}."
            report.error(("batch_input", index, "data_type"), cause, "Use TYPE_INT32 or TYPE_FP32.")
    for index, made in enumerate(config.batch_output):
        targets = ("batch_output", index, "target_name")
        for name in dict.fromkeys(made.target_name):
            require_listed(targets, name, "output")
        if len(set(made.target_name)) < len(made.target_name):
            report.error(targets, "`target_name` names an output twice.", "Remove one.")
