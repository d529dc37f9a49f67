"""What a config asks for, and Triton accepts without giving it, or only under conditions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from tritonup.backends.served.engine.settings import BACKEND
from tritonup.check.models import Checked
from tritonup.check.profile import ServerProfile
from tritonup.check.report import ModelFindings
from tritonup.repository.findings import FaultyFile, quoted
from tritonup.repository.model import read_engine
from tritonup.repository.pbtxt import Where
from tritonup.repository.text import read_text

_JUDGED = frozenset({"python", "vllm", BACKEND, "pytorch", "onnxruntime", "tensorrt"})
_OF_GRAPHS = frozenset({"pytorch", "onnxruntime", "tensorrt"})
_ONNX, _TENSORRT = frozenset({"onnxruntime"}), frozenset({"tensorrt"})
# The fields that Triton leaves to the backend, each with NVIDIA's backends that act on it.
LEFT_TO_BACKENDS: Mapping[Where, frozenset[str]] = {
    ("batch_input",): _OF_GRAPHS,
    ("batch_output",): _OF_GRAPHS,
    ("cc_model_filenames",): _OF_GRAPHS,
    ("model_operations",): _ONNX,
    ("optimization", "cuda"): _TENSORRT,
    ("optimization", "eager_batching"): _TENSORRT,
    ("optimization", "execution_accelerators"): _ONNX,
    ("optimization", "gather_kernel_buffer_threshold"): _TENSORRT,
    ("optimization", "graph"): _ONNX,
    ("optimization", "priority"): _TENSORRT,
    ("sequence_batching", "state"): _OF_GRAPHS,
}
_NOT_PORTABLE = ("cc_model_filenames", "model_operations", "execution_accelerators")
_INSTEAD = {
    "batch_input": "Remove it, and work the sizes out in the model's code.",
    "state": "Remove it, and keep the state in the model's code, by the request's correlation id.",
}
_ACCELERATORS = {"gpu": ("tensorrt", "cuda"), "cpu": ("openvino",)}
_HISTOGRAM = "nv_inference_first_response_histogram_ms"
_TASK_PARAMETERS = {
    "embedding": "prompt_name",
    "reranking": "prompt_name",
    "speech-to-text": "language",
}


def check_features(models: Sequence[Checked], profile: ServerProfile | None) -> None:
    """`profile` is that of the stack that serves them together, if there is one."""
    by_name = {model.report.source.name: model for model in models}
    for model in models:
        report = model.report
        _check_left_to_backend(report, profile)
        _check_placement(report)
        _check_metrics(model)
        _check_agents(report, profile)
        if report.config.response_cache.enable:
            _check_cache(model, by_name)
    _check_resources(models, together=profile is not None)


def _check_left_to_backend(report: ModelFindings, profile: ServerProfile | None) -> None:
    backend = report.source.backend
    if backend not in _JUDGED:
        return
    for where, readers in LEFT_TO_BACKENDS.items():
        block = report.config if len(where) == 1 else getattr(report.config, str(where[0]))
        if not any(field.name == where[-1] for field, _ in block.ListFields()):
            continue
        if backend not in readers:
            cause = f"`{where[-1]}` has no effect, since the `{backend}` backend ignores it."
            report.warn(where, cause, _INSTEAD.get(str(where[-1]), "Remove it."))
        elif profile and backend in profile.portable and where[-1] in _NOT_PORTABLE:
            cause = f"This stack's portable `{backend}` backend ignores `{where[-1]}`."
            fix = "It takes effect with an image that has NVIDIA's own backend."
            report.add("note" if profile.is_local else "warning", where, cause, fix)
    for device, known in _ACCELERATORS.items() if backend in _ONNX else ():
        key = f"{device}_execution_accelerator"
        for index, one in enumerate(
            getattr(report.config.optimization.execution_accelerators, key)
        ):
            if one.name not in known:
                cause = f"NVIDIA's ONNX Runtime backend has no {device.upper()} accelerator "
                where = ("optimization", "execution_accelerators", key, index)
                report.warn(where, f"{cause}`{one.name}`.", f"It has {quoted(known)}.")


def _check_placement(report: ModelFindings) -> None:
    """What needs options of Triton that no stack sets."""
    for index, group in enumerate(report.config.instance_group):
        if group.host_policy:
            cause = "`host_policy` has no effect, since tritonup defines no host policies."
            report.warn(("instance_group", index, "host_policy"), cause, "Remove it.")
        if group.secondary_devices:
            cause = "`secondary_devices` has no effect without the DLA cores of a Jetson."
            report.warn(("instance_group", index, "secondary_devices"), cause, "Remove it.")
    for index, step in enumerate(report.config.ensemble_scheduling.step):
        if step.model_namespace:
            cause = "`model_namespace` has no effect, since Triton sets it itself."
            where = ("ensemble_scheduling", "step", index, "model_namespace")
            report.warn(where, cause, "Remove it.")
    if any(name.endswith(".pbtxt") for name in report.source.listing.names_in("configs")):
        cause = "These configs have no effect, since tritonup has Triton read only config.pbtxt."
        report.in_file("warning", "configs", cause, "Copy the one that you want to config.pbtxt.")


def _check_metrics(model: Checked) -> None:
    report = model.report
    for key in sorted(report.config.metric_tags):
        # Triton puts `_` in front, and Prometheus keeps labels that start with `__` to itself.
        if not re.fullmatch(r"(?!_)\w*", key, re.ASCII):
            cause = f"Triton crashes on the metric tag `{key}`."
            fix = "Use only letters, digits and `_`, and start with a letter."
            report.error(("metric_tags", key), cause, fix)
    for index, control in enumerate(report.config.model_metrics.metric_control):
        where = ("model_metrics", "metric_control", index)
        buckets = list(control.histogram_options.buckets)
        if (family := control.metric_identifier.family) not in ("", _HISTOGRAM):
            cause = f"It has no effect, since Triton has no histogram `{family}`."
            report.warn(where, cause, f"The only one is `{_HISTOGRAM}`.")
        elif buckets != sorted(set(buckets)):
            report.warn(where, "A histogram's `buckets` must rise.", "Sort them, each once.")
        elif model.contents.signature.decoupled is False and report.source.backend != "ensemble":
            cause = "It has no effect, since only a decoupled model has that histogram."
            report.warn(where, cause, "Remove it.")


def _check_agents(report: ModelFindings, profile: ServerProfile | None) -> None:
    if profile and profile.is_local:
        return  # It has none at all, which is reported with the fit.
    for index, agent in enumerate(report.config.model_repository_agents.agents):
        if agent.name != "checksum":
            report.add(
                "error" if profile and profile.release else "note",
                ("model_repository_agents", "agents", index),
                f"NVIDIA's images have no repository agent `{agent.name}`, only `checksum`.",
                "Remove it, or set `image` to one of your own that has it.",
            )


def _check_cache(model: Checked, models: Mapping[str, Checked]) -> None:
    """The cache knows a request by its tensors alone."""
    report, fix = model.report, "Remove `response_cache`."
    if report.source.backend == "vllm" and not report.config.model_transaction_policy.decoupled:
        report.error(("response_cache",), "vLLM's streamed answers cannot be cached.", fix)
    for part in _parts(model, models):
        name = part.report.source.name
        if part is not model and part.report.config.HasField("sequence_batching"):
            cause = f"`{name}` keeps a state, which a cached answer would neither use nor advance."
            report.warn(("response_cache",), cause, fix)
        elif read := _parameters_read(part):
            cause = f"`{name}` reads {read}, and the cache gives one answer whatever is sent there."
            report.warn(("response_cache",), cause, f"{fix[:-1]}, unless no client varies that.")


def _parts(model: Checked, models: Mapping[str, Checked]) -> Iterator[Checked]:
    """The model, and the members to which an ensemble hands a request's parameters."""
    names = [model.report.source.name]
    seen = set(names)
    for name in names:  # It grows on the way.
        yield models[name]
        members = [m for m in models[name].report.source.members if m in models and m not in seen]
        names += members
        seen.update(members)


def _parameters_read(model: Checked) -> str:
    backend = model.report.source.backend
    for path in map(model.report.path, model.contents.files):
        if backend == BACKEND and path.suffix == ".json":
            if key := _TASK_PARAMETERS.get(str(read_engine(path).get("task"))):
                return f"the request's parameter `{key}`"
        elif backend == "python":
            with suppress(FaultyFile):
                if re.search(r"\breq\w*(\[\w+\])?\.parameters\(\)", read_text(path)):
                    return "the request's parameters"
    return ""


def _check_resources(models: Sequence[Checked], *, together: bool) -> None:
    """One rate limiter serves all models, and each of its resources is of one kind."""
    first: dict[str, tuple[bool, str]] = {}
    for report in (model.report for model in models):
        own: dict[str, bool] = {}
        for index, group in enumerate(report.config.instance_group):
            for place, resource in enumerate(() if group.passive else group.rate_limiter.resources):
                is_global = getattr(resource, "global")
                kind, owner = first.setdefault(resource.name, (is_global, report.source.name))
                is_alone = own.setdefault(resource.name, is_global) != is_global
                if is_alone or kind != is_global:
                    other = "an earlier entry" if is_alone else f"`{owner}`"
                    report.add(
                        "error" if together or is_alone else "warning",
                        ("instance_group", index, "rate_limiter", "resources", place),
                        f"The resource `{resource.name}` is {'' if is_global else 'not '}`global` "
                        f"here, unlike in {other}.",
                        "Give it the same `global` everywhere, or use two names.",
                    )
