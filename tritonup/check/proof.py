"""What the proof will send to each model, judged before anything is rented."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tritonup.backends.served.engine.settings import BACKEND
from tritonup.check.models import Checked
from tritonup.check.profile import ServerProfile
from tritonup.check.sample import check_sample, spec_of
from tritonup.errors import suggest
from tritonup.repository.findings import FaultyFile, Severity, quoted
from tritonup.repository.sample import SAMPLE, STREAM_IS_TEXT, how_to_write_sample
from tritonup.repository.selection import Selection
from tritonup.repository.text import read_text
from tritonup.text import STRAY_BYTE

Input = tuple[str, str, Sequence[int]]
"""A name, the protocol's type, and the dims without the batch."""


def check_proof(
    models: Sequence[Checked], selection: Selection, profile: ServerProfile | None
) -> None:
    """Each model's sample or its lack, and the stack's `skipProof`."""
    waived = profile.settings.skip_proof if profile else ()
    members = {member for source in selection.sources.values() for member in source.members}
    for model in models:
        report, signature = model.report, model.contents.signature
        name = report.source.name
        is_sent = name in selection.selected and name not in members and name not in waived
        check_sample(report, signature, is_sent=is_sent)
        _check_has_inputs(model)
        if is_sent and signature.decoupled and _needs_binary(model):
            cause = "It streams, and the test request of `pulumi up` cannot reach it."
            report.warn(("model_transaction_policy",), cause, STREAM_IS_TEXT)
        elif is_sent and SAMPLE not in report.source.listing.files and not _takes_any_text(model):
            needed = {
                key: tensor for key, tensor in signature.inputs.items() if not tensor.optional
            }
            inputs = [spec_of(key, tensor) for key, tensor in needed.items()]
            if told := lacks_sample(report.source.folder, inputs, "It"):
                report.in_file("warning", "", *told)
    if profile:
        remark_on_waivers(profile, selection.sources, "error")


def lacks_sample(folder: Path, inputs: Iterable[Input], model: str) -> tuple[str, str] | None:
    """The cause and the fix, if a request that is made up may not suit these inputs."""
    inputs = list(inputs)
    texts = [name for name, datatype, _ in inputs if datatype == "BYTES"]
    varying = [name for name, _, dims in inputs if -1 in dims and name not in texts]
    guesses = [f"a few words as {quoted(texts, 3)}"] * bool(texts)
    guesses += [f"{quoted(varying, 3)} at the smallest size"] * bool(varying)
    if not guesses:
        return None
    cause = (
        f"{model} has no {SAMPLE}, so `pulumi up` tests it with {' and '.join(guesses)}. "
        "If the model refuses that, the deployment fails."
    )
    return cause, how_to_write_sample(folder, inputs)


def remark_on_waivers(profile: ServerProfile, served: Collection[str], unknown: Severity) -> None:
    """`unknown` is how grave a name is that is not among the `served`."""
    waived = profile.settings.skip_proof
    for name in waived:
        if name not in served:
            cause = f"`skipProof` names `{name}`, which the stack does not serve."
            fix = suggest(name, served).strip() or f"Remove it. The stack serves {quoted(served)}."
            profile.remarks.append((unknown, "skipProof", cause, fix))
    if untested := [name for name in waived if name in served]:
        cause = (
            f"`skipProof` waives the test request of {quoted(untested, len(untested))}, so "
            "`pulumi up` can succeed although requests fail."
        )
        fix = f"To have a model tested, write its {SAMPLE}, and take it out of `skipProof`."
        profile.remarks.append(("warning", "skipProof", cause, fix))


def _check_has_inputs(model: Checked) -> None:
    """Triton loads a Python model without any, and then refuses each that a request has."""
    report, signature = model.report, model.contents.signature
    if report.source.backend == "python" and signature.complete and not signature.inputs:
        with suppress(FaultyFile):
            texts = (read_text(report.path(path)) for path in model.contents.files)
            if any("get_input_tensor_by_name" in text for text in texts):
                cause = "The code reads inputs, and the model has no config that lists any."
                fix = "List each `input` and `output` in config.pbtxt, with its type and dims."
                report.warn(("input",), cause, fix)


def _needs_binary(model: Checked) -> bool:
    inputs, sample = model.contents.signature.inputs, model.report.source.sample
    given = sample.inputs if sample else {}
    for name, tensor in inputs.items():
        datatype, value = spec_of(name, tensor)[1], given.get(name)
        if datatype in ("FP16", "BF16") and (name in given or not tensor.optional):
            return True
        if (
            datatype == "BYTES"
            and isinstance(value, bytes)
            and STRAY_BYTE.search(value.decode(errors="surrogateescape"))
        ):
            return True
    return False


def _takes_any_text(model: Checked) -> bool:
    """Language and embedding models do. The engine's tasks that don't have their own warning."""
    signature = model.contents.signature
    needed = [name for name, tensor in signature.inputs.items() if not tensor.optional]
    is_prompted = signature.decoupled and needed == ["text_input"]
    embeds = needed == ["text"] and "embedding" in signature.outputs
    return bool(is_prompted) or embeds or model.report.source.backend in ("vllm", BACKEND)
