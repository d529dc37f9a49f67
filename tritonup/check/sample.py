"""`sample_request.json` against the model's inputs."""

from typing import Any

from tritonup.check.report import ModelFindings, type_name
from tritonup.check.signature import FileSignature, Tensor
from tritonup.errors import InferenceError, suggest
from tritonup.repository.findings import Severity, quoted
from tritonup.repository.sample import BLANK_TEXT, SAMPLE
from tritonup.repository.text import line_at, line_of_key, read_text

_MOST_STRANGERS = 20  # Each takes a search for the name that was meant.


def check_sample(report: ModelFindings, signature: FileSignature, *, is_sent: bool) -> None:
    """A sample that `is_sent` to prove the deployment fails it when it is wrong."""
    if not (sample := report.source.sample):
        return
    severity: Severity = "error" if is_sent else "warning"
    text, inputs = read_text(report.path(SAMPLE)), signature.inputs
    sides = (("input", sample.inputs, inputs), ("output", sample.outputs, signature.outputs))
    for side, given, known in sides if signature.complete else ():
        strangers = [name for name in given if name not in known]
        if len(strangers) > _MOST_STRANGERS:
            report.leave_out(severity, len(strangers) - _MOST_STRANGERS)
        for name in strangers[:_MOST_STRANGERS]:
            fix = suggest(name, known).strip() or f"It has {quoted(known)}."
            cause = f"The model has no {side} `{name}`."
            report.in_file(severity, SAMPLE, cause, fix, line_of_key(text, name))
    if (blank := text.find(f'"{BLANK_TEXT}"')) >= 0:
        cause, fix = f"It still has the blank `{BLANK_TEXT}`.", "Write what a client would send."
        report.in_file("warning", SAMPLE, cause, fix, line_at(text, blank))
    for name, value in sample.inputs.items():
        if name in inputs and (cause := _misfit(name, value, inputs[name], signature)):
            fix = "Correct the value."
            report.in_file(severity, SAMPLE, cause, fix, line_of_key(text, name))
    unknown = signature.complete and sample.inputs.keys() - inputs.keys()
    missing = [name for name, t in inputs.items() if not t.optional and name not in sample.inputs]
    if missing and not unknown:
        cause, line = f"It has no value for {quoted(missing)}.", line_of_key(text, "inputs")
        report.in_file(severity, SAMPLE, cause, "Add one under `inputs`.", line)


def spec_of(name: str, tensor: Tensor) -> tuple[str, str, tuple[int, ...]]:
    """Its name, the protocol's name for its type, and its dims."""
    datatype = type_name(tensor.data_type).removeprefix("TYPE_").replace("STRING", "BYTES")
    return name, datatype, tensor.dims


def _misfit(name: str, value: Any, tensor: Tensor, signature: FileSignature) -> str:
    """Why the client could not send the value, if the input is known well enough to tell."""
    # Slow to import, and most models have no sample.
    from tritonup.client import TensorSpec
    from tritonup.client.values import to_tensor

    _, datatype, _ = spec_of(name, tensor)
    known = tensor.data_type and not datatype.lstrip("-").isdigit()
    if not known or signature.max_batch_size is None or not 0 < len(tensor.dims) < 32:
        return ""
    shape = (-1,) * (signature.max_batch_size > 0) + tensor.dims
    try:
        to_tensor(TensorSpec(name, datatype, shape), value)
    except InferenceError as refusal:
        return str(refusal)
    return ""
