"""The file that each served version must have, and what it says about the model."""

import posixpath
from dataclasses import dataclass, field

from tritonup.backends.served.engine.settings import BACKEND
from tritonup.check.checkpoint import check_checkpoint
from tritonup.check.formats import PLACEHOLDERS, ModelFormat, sniff
from tritonup.check.gguf import check_gguf
from tritonup.check.onnx import check_onnx, external_files, read_onnx
from tritonup.check.onnx_graph import Versions
from tritonup.check.python_model import check_python
from tritonup.check.report import ModelFindings
from tritonup.check.shipment import Code
from tritonup.check.signature import FileSignature, declared
from tritonup.check.tasks import check_task
from tritonup.check.torchscript import Script, check_torchscript
from tritonup.check.vllm import Engine, check_engine, check_record, check_vllm_config
from tritonup.repository.findings import SERVE_PT2, FaultyFile, quoted, serve_gguf
from tritonup.repository.source import ModelFolder

_USUAL_NAMES = {
    "onnxruntime": ("model.onnx",),
    "openvino": ("model.xml", "model.onnx", "model.tflite", "model.pdmodel", "model.saved_model"),
    "python": ("model.py",),
    "pytorch": ("model.pt",),
    "tensorflow": ("model.savedmodel", "model.graphdef"),
    "tensorrt": ("model.plan",),
    "vllm": ("model.json",),
    BACKEND: ("model.json",),
}
_SINGLE_FILES = (".pt2", ".joblib", ".skops")
_READ_SETTINGS = ("vllm", BACKEND)
# What a backend's file is called in words, the formats that may be it, and how to make one.
_WANTED = {
    "onnxruntime": (
        "ONNX",
        (ModelFormat.ONNX, ModelFormat.ORT, ModelFormat.UNKNOWN),
        "Export the model to ONNX.",
    ),
    "pytorch": (
        "TorchScript",
        (ModelFormat.TORCHSCRIPT,),
        "Load it in PyTorch, and save it with `torch.jit.script(model).save(…)`.",
    ),
    "tensorrt": (
        "a TensorRT plan",
        (ModelFormat.PLAN, ModelFormat.UNKNOWN),
        "Build one with `trtexec`.",
    ),
    "torch_aoti": ("a PT2 archive", (ModelFormat.PT2, ModelFormat.ZIP), "Package it again."),
}


@dataclass
class ModelContents:
    """What the files tell."""

    signature: FileSignature
    completed: bool
    """Whether the backend may fill in a tensor's type or dims."""
    files: list[str] = field(default_factory=list)
    """The model's file in each served version that has it."""
    weights: list[str] = field(default_factory=list)
    """Those, and the files in which they keep their weights."""
    engines: list[Engine] = field(default_factory=list)
    downloads: list[Engine] = field(default_factory=list)
    """The settings of the `tritonup` backend that name a model on Hugging Face."""
    code: list[Code] = field(default_factory=list)
    scripts: dict[str, Script] = field(default_factory=dict)
    """Its TorchScript files, by path."""
    onnx_versions: dict[str, Versions] = field(default_factory=dict)
    """Those of its ONNX files, by path."""


def expected_names(source: ModelFolder) -> tuple[str, ...]:
    """The names of which a version needs one; none when that cannot be told."""
    config = source.config
    # An agent may decrypt or fetch the files, and another runtime may want other ones.
    agents = {agent.name for agent in config.model_repository_agents.agents} - {"checksum"}
    usual_runtime = config.runtime in ("", f"libtriton_{source.backend}.so") or (
        source.backend in _READ_SETTINGS
    )
    if source.backend not in _USUAL_NAMES or agents or not usual_runtime:
        return ()
    if config.default_model_filename and source.backend not in _READ_SETTINGS:
        return (posixpath.normpath(config.default_model_filename),)
    if config.platform == "torch_aoti":
        return ("model.pt2",)
    if source.backend == "tensorflow" and config.platform:
        return (config.platform.replace("tensorflow_", "model."),)
    return _USUAL_NAMES[source.backend]


def check_model_files(report: ModelFindings, served: list[int]) -> ModelContents:
    source, config = report.source, report.config
    names = expected_names(source)
    # Until a Python model's code has been seen, it may do anything.
    completed = source.backend != "ensemble" and not (
        names and source.backend in ("pytorch", "onnxruntime", BACKEND)
    )
    lists_both = bool(config.input and config.output)
    open_ended = completed or (source.backend == "onnxruntime" and not lists_both)
    contents = ModelContents(declared(source, completed=open_ended), completed)
    if source.backend == "vllm":
        contents.signature = check_vllm_config(report, contents.signature)
    if names and source.backend == "pytorch" and config.platform != "torch_aoti":
        for side in ("input", "output"):
            if not getattr(config, side):
                cause = f"The config lists no `{side}`, and PyTorch's backend cannot work it out."
                report.error((side,), cause, "Add each one's `name`, `data_type` and `dims`.")
    for version in served:
        if names and version in source.versions and (path := _find(report, version, names)):
            contents.files.append(path)
            contents.weights.append(path)
            try:
                _check_file(report, path, contents)
            except FaultyFile as fault:
                report.findings.append(fault.finding)
    return contents


def _find(report: ModelFindings, version: int, names: tuple[str, ...]) -> str | None:
    listing, config = report.source.listing, report.config
    for name in (*names, *sorted(config.cc_model_filenames.values())):
        path = posixpath.normpath(f"{version}/{name}")
        if report.source.backend == "onnxruntime" and path in listing.folders:
            path += "/model.onnx"  # The layout for a model with external weights.
        if path in listing.files or (
            listing.names_in(path) and report.source.backend == "tensorflow"
        ):
            return path
        if path in listing.broken or path.startswith("../"):
            return None
    held = listing.names_in(str(version))
    suffix = posixpath.splitext(names[0])[1]
    alike = [n for n in held if n != names[0] and suffix and suffix in n.lower()]
    if names[0] in listing.files:
        fix = f"Move `{names[0]}` into it."
    elif names[0] in held:
        fix = f"`{names[0]}` is a folder: put the file itself in its place."
    elif quantized := [name for name in held if name.endswith(".gguf")]:
        fix = serve_gguf(quantized[0])
    elif "model.pt2" in held:
        fix = SERVE_PT2
    elif alike and report.source.backend not in _READ_SETTINGS:
        fix = f'Rename `{alike[0]}`, or write `default_model_filename: "{alike[0]}"`.'
    else:
        fix = f"Add it; the folder holds {quoted(held)}." if held else "Add it."
    cause = f"Version {version} has no `{names[0]}` for the backend `{report.source.backend}`."
    report.in_file("error", str(version), cause, fix)
    return None


def _check_file(report: ModelFindings, path: str, contents: ModelContents) -> None:
    source = report.source
    if path not in source.listing.files:
        return
    found = sniff(report.path(path))
    kind = "torch_aoti" if report.config.platform == "torch_aoti" else source.backend
    wanted, allowed, recipe = _WANTED.get(kind, ("", tuple(ModelFormat), ""))
    what, advice = found.value
    if found is ModelFormat.GGUF:
        advice = serve_gguf(path.partition("/")[2])
    if found in (*PLACEHOLDERS, ModelFormat.PAGE):
        report.in_file("error", path, f"It is {what}.", advice)
    elif found not in allowed:
        cause = f"It is {what}, and the backend `{source.backend}` wants {wanted}."
        report.in_file("error", path, cause, advice or recipe)
    elif source.backend == "onnxruntime" and found is not ModelFormat.ORT:
        lists_both = report.config.input and report.config.output
        if graph := read_onnx(report, path):
            listed = declared(source, completed=not lists_both)
            contents.signature = check_onnx(report, path, graph, listed)
            contents.weights += external_files(path, graph)
            contents.onnx_versions[path] = graph.versions
    elif source.backend == "pytorch" and found is ModelFormat.TORCHSCRIPT:
        if script := check_torchscript(report, path):
            contents.scripts[path] = script
    elif source.backend == "python" and path.endswith(".py"):
        contents.completed = check_python(report, path, contents.code)
        contents.signature = declared(source, completed=contents.completed)
    elif source.backend == BACKEND:
        remote, weights = check_task(report, path)
        contents.downloads += [remote] if remote else []
        contents.weights += weights
        # Its one file has been sniffed, so a pointer in its place is not reported again.
        contents.files += [each for each in weights if each.endswith(_SINGLE_FILES)]
    elif source.backend == "vllm" and (engine := check_engine(report, path)):
        contents.engines.append(engine)
        check_record(engine)
        if engine.is_gguf:
            contents.files += check_gguf(engine)
        else:
            contents.weights += check_checkpoint(engine)
