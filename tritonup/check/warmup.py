"""Warm-up requests, whose failure fails the load."""

from typing import Any

from tritonup.check.report import ModelFindings, type_name
from tritonup.check.sequences import check_data_file, fed_by_triton, fits
from tritonup.check.signature import FileSignature
from tritonup.errors import suggest
from tritonup.repository.findings import quoted
from tritonup.repository.pbtxt import Where

# These refuse a batch above `max_batch_size`. Triton itself does not look.
_COUNT_BATCHES = ("python", "onnxruntime", "pytorch", "tensorrt", "tensorflow", "openvino")


def check_warmup(report: ModelFindings, signature: FileSignature) -> None:
    config = report.config
    groups = config.instance_group
    if config.HasField("ensemble_scheduling") or (groups and all(g.passive for g in groups)):
        return
    for index, sample in enumerate(config.model_warmup):
        where = ("model_warmup", index)
        if not report.source.document.sure(*where):
            continue
        if not sample.batch_size:
            report.warn(where, "Triton skips a warm-up with no `batch_size`.", "Set it to 1.")
            continue
        most = signature.max_batch_size
        if most is not None and sample.batch_size > max(most, 1):
            report.add(
                "error" if report.source.backend in _COUNT_BATCHES else "warning",
                (*where, "batch_size"),
                f"The warm-up's batch of {sample.batch_size} is above the model's {max(most, 1)}.",
                "Lower it, or raise `max_batch_size`.",
            )
        missing = [n for n, t in signature.inputs.items() if not (t.optional or n in sample.inputs)]
        if missing:
            cause = f"The warm-up gives no value for {quoted(missing)}."
            report.error(where, cause, "Add an entry to its `inputs` for each.")
        for name in sorted(sample.inputs):
            _check_input(report, (*where, "inputs", name), name, sample.inputs[name], signature)


def _check_input(
    report: ModelFindings, where: Where, name: str, given: Any, signature: FileSignature
) -> None:
    label, dims, wanted = f"The warm-up's `{name}`", list(given.dims), signature.inputs.get(name)
    if min(dims, default=0) < 0:
        report.error(where, f"{label} has the dims {dims}.", "Give each an actual size.")
    elif wanted and wanted.dims and not fits(dims, wanted.dims):
        cause = f"{label} has the dims {dims}, and the input has {list(wanted.dims)}."
        report.error(where, cause, "Use the input's dims, without the batch.")
    elif given.HasField("input_data_file"):
        check_data_file(report, where, f"warmup/{given.input_data_file}", given)
    if wanted and wanted.data_type and given.data_type != wanted.data_type:
        cause = f"{label} is {type_name(given.data_type)}."
        report.error(where, cause, f"Make it {type_name(wanted.data_type)}, like the input.")
    if wanted and wanted.listed_twice and not wanted.optional:
        report.error(
            where, f"{label} is for an input that is listed twice.", "Remove one of those."
        )
    if not given.WhichOneof("input_data_type"):
        fix = "Add `zero_data: true`, `random_data: true` or an `input_data_file`."
        report.error(where, f"{label} has no data.", fix)
    if not wanted and signature.complete and name not in fed_by_triton(report.config):
        fix = suggest(name, signature.inputs).strip() or "Remove it."
        report.warn(where, f"{label} is not an input of the model.", fix)
