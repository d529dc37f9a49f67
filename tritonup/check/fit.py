"""The models against their target: its backends, its release of Triton and its GPUs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tritonup.check.engine_fit import (
    check_engine_fit,
    check_token,
    has_token,
    is_gated,
    missing_token,
)
from tritonup.check.identity import check_ascii_name, check_shell_words
from tritonup.check.memory import check_memory
from tritonup.check.models import Checked
from tritonup.check.profile import ServerProfile
from tritonup.check.report import ModelFindings, type_name
from tritonup.errors import DeployError
from tritonup.repository.findings import SERVE_PT2, error, quoted
from tritonup.sizing.needs import Need
from tritonup.sizing.summary import catalogue_of
from tritonup.targets import TARGETS

# The first release that reads a field which the schema here has.
_NEW_FIELDS = {
    ("model_metrics",): "24.11",
    ("ensemble_scheduling", "max_inflight_requests"): "25.10",
    ("runtime",): "24.01",
}
_PT2_SINCE = "26.03"


def check_fit(
    models: Sequence[Checked], target: ServerProfile, measured: Sequence[Need] | None = None
) -> None:
    """`measured` is what `measure` gave for the models on that target, if the caller has that."""
    for gpus in target.other_gpus:  # The findings that repeat are dropped later.
        check_fit(models, replace(target, gpus=gpus, other_gpus=()), measured)
    servable = []
    for model in models:
        report, backend = model.report, model.report.source.backend
        _check_release(report, target)
        if backend in target.lacking and not _brings_backend(report):
            where = "backend" if report.config.backend else "platform"
            report.error((where,), *target.lacking[backend])
            continue
        servable.append(model)
        if backend in target.portable:
            _check_portable(report)
        if backend in ("python", "vllm", *target.portable):
            check_ascii_name(report, "error" if target.is_local else "warning")
        if target.check_requirement:
            _check_packages(report, target.check_requirement)
        _check_devices(report, target)
        _check_parameters(report, target)
        if backend == "tensorrt":
            _check_plan(model, target)
        for engine in model.contents.engines:
            check_engine_fit(engine, target)
        for engine in model.contents.downloads:
            check_token(engine, target)
    if target.gpus:
        check_memory(
            servable,
            target.gpus,
            runs_vllm=target.runs_vllm,
            portable="vllm" in target.portable,
            catalogue=catalogue_of(TARGETS[target.settings.target].cloud),
            measured=measured,
            advises=target.is_local,
        )


def _brings_backend(report: ModelFindings) -> bool:
    """Triton looks for a backend's library in the model's own folders first."""
    library = report.config.runtime or f"libtriton_{report.source.backend}.so"
    return any(path.rpartition("/")[2] == library for path in report.source.listing.files)


def _check_portable(report: ModelFindings) -> None:
    check_shell_words(report, "error")
    if report.config.sequence_batching.state and report.source.backend != "vllm":
        cause = f"The portable `{report.source.backend}` backend does not support implicit state."
        fix = "Deploy it with an image that has NVIDIA's own backend."
        report.error(("sequence_batching", "state"), cause, fix)


def _check_packages(report: ModelFindings, check: Callable[[str], object]) -> None:
    for line in report.source.requirements:
        try:
            check(line.text)
        except DeployError as refusal:
            cause, _, fix = str(refusal).partition(". ")
            report.findings.append(error(line.file, f"{cause}.", fix, line.number))


def _check_release(report: ModelFindings, profile: ServerProfile) -> None:
    server = "the local Triton" if profile.is_local else f"Triton {profile.release}"
    for where, since in _NEW_FIELDS.items():
        if where in report.source.document.lines and "" < profile.release < since:
            cause = f"`{where[-1]}` is newer than {server}, which refuses the field."
            newer = "" if profile.is_local else f", or set `image` to {since} or later"
            report.error(where, cause, f"Remove it{newer}.")
    if report.config.platform == "torch_aoti" and "" < profile.release < _PT2_SINCE:
        cause = f"PT2 archives are newer than {server}."
        report.error(("platform",), cause, SERVE_PT2)
    if profile.is_local and report.config.model_repository_agents.agents:
        cause = "The local Triton has no repository agents."
        report.error(("model_repository_agents",), cause, "Remove them, or use another target.")


def _check_devices(report: ModelFindings, profile: ServerProfile) -> None:
    config, gpus = report.config, profile.gpus
    if not profile.has_gpu and not profile.moves_gpu_instances:
        for index, group in enumerate(config.instance_group):
            if group.kind == group.KIND_GPU:
                cause, fix = "The instance type has no GPU.", "Remove `kind`, or use KIND_CPU."
                report.error(("instance_group", index, "kind"), cause, fix)
    if not gpus:
        return
    for index, group in enumerate(config.instance_group):
        absent = [device for device in group.gpus if device >= gpus.count]
        if absent and group.kind in (group.KIND_GPU, group.KIND_AUTO):
            falls_back = group.kind == group.KIND_AUTO
            report.add(
                "warning" if falls_back else "error",
                ("instance_group", index, "gpus"),
                f"There is no GPU {absent[0]} on a machine with {gpus.count}"
                + (", so the group runs on the CPU." if falls_back else "."),
                "GPUs count from 0. Remove `gpus` to use all.",
            )
    for side in ("input", "output") if not gpus.has_bfloat16 else ():
        for index, tensor in enumerate(getattr(config, side)):
            if type_name(tensor.data_type) == "TYPE_BF16":
                cause = f"`{tensor.name}` is bfloat16, in which the {gpus.card} cannot compute."
                report.warn((side, index, "data_type"), cause, "Use TYPE_FP16, or a newer GPU.")


def _check_parameters(report: ModelFindings, profile: ServerProfile) -> None:
    """A Python model may download what a parameter names."""
    for key, parameter in sorted(report.config.parameters.items()):
        if is_gated(parameter.string_value) and not has_token(profile):
            report.warn(("parameters", key), *missing_token(parameter.string_value))


def _check_plan(model: Checked, profile: ServerProfile) -> None:
    report, gpus = model.report, profile.gpus
    by_capability, where = report.config.cc_model_filenames, ("cc_model_filenames",)
    if not profile.has_gpu:
        cause = "A TensorRT plan needs a GPU, and the machine has none."
        report.error(("platform",), cause, "Use a machine with one, or serve the ONNX model.")
        return
    if gpus and gpus.capability in by_capability:
        for version in model.served:
            path = f"{version}/{by_capability[gpus.capability]}"
            report.require_file((*where, gpus.capability), path, f"The {gpus.card}'s plan")
        return
    card = f"the {gpus.card} (compute capability {gpus.capability})" if gpus else "the host's GPU"
    fix = f"Build it on {card}, with `trtexec` from the same image, or serve the ONNX model."
    default = report.config.default_model_filename or "model.plan"
    for path in model.contents.files:
        if gpus and by_capability and path.partition("/")[2] != default:
            cause = f"There are plans for {quoted(sorted(by_capability))}, and none for {card}."
            report.error(where, cause, fix)
        else:
            cause = "A plan runs only on the kind of GPU, and the TensorRT, that built it."
            report.in_file("warning", path, f"{cause} tritonup cannot tell which those were.", fix)
