"""A model's name, platform and backend."""

import difflib
import re

from tritonup.backends import PORTABLE
from tritonup.backends.served.engine.settings import BACKEND
from tritonup.check.report import ModelFindings
from tritonup.repository.config import CONFIG, FILE_BACKENDS, PLATFORM_BACKENDS, composed
from tritonup.repository.findings import Severity
from tritonup.repository.pbtxt import Where

KNOWN_BACKENDS = frozenset(
    {*FILE_BACKENDS.values(), *PORTABLE, "dali", "fil", "tensorrtllm", "identity"}
)
_HAVE_PLATFORMS = set(PLATFORM_BACKENDS.values()) - {"ensemble"}
_SHELL = re.compile(r"""[ \t\n;&|<>()$`\\"']|^#""")
_STRAY_CONFIG = re.compile(r"([0-9]+/)?(\w+\.pbtxt(\.txt)?|config\.(pb|pbtx|txt))", re.IGNORECASE)
_NICKNAMES = {
    **dict.fromkeys(("onnx", "ort"), "onnxruntime"),
    **dict.fromkeys(("torch", "torchscript", "libtorch"), "pytorch"),
    "trt": "tensorrt",
    "trtllm": "tensorrtllm",
    "xgboost": "fil",
    **PLATFORM_BACKENDS,
}


def check_identity(report: ModelFindings) -> None:
    _check_name(report)
    _check_config_is_read(report)
    config, backend = report.config, report.source.backend
    if not backend:
        return
    if backend in ("python", "vllm", BACKEND):
        check_shell_words(report, "error")
    scheduled = config.HasField("ensemble_scheduling")
    implied = FILE_BACKENDS.get(config.default_model_filename, "")
    if config.platform == "ensemble" and config.backend:
        report.error(("backend",), "An ensemble has no backend.", "Remove `backend`.")
    elif config.platform == "ensemble" and implied not in ("", "tensorflow"):
        cause = f"That file's name gives the ensemble a backend, `{implied}`. It may have none."
        report.error(("default_model_filename",), cause, "Remove `default_model_filename`.")
    elif config.platform == "ensemble" and not scheduled:
        if report.sure("ensemble_scheduling"):
            cause = "The ensemble has no `ensemble_scheduling`."
            report.error(("platform",), cause, "Add it, with a `step` for each member.")
    elif config.platform != "ensemble" and (scheduled or backend == "ensemble"):
        report.error(
            ("backend",) if config.backend else ("platform",),
            'Only a model with `platform: "ensemble"` can be an ensemble.',
            "Set that platform, and remove `backend`.",
        )
    elif backend in _HAVE_PLATFORMS:
        if config.platform and PLATFORM_BACKENDS.get(config.platform) != backend:
            right = next(key for key, name in PLATFORM_BACKENDS.items() if name == backend)
            cause = f"The platform `{config.platform}` does not go with the backend `{backend}`."
            report.error(("platform",), cause, f'Remove it, or write `platform: "{right}"`.')
    elif "${" in backend:
        report.error(("backend",), f"No backend is called `{backend}`.", "Fill in the template.")
    elif backend not in KNOWN_BACKENDS and backend != "ensemble":
        _check_unknown_backend(report)


def check_name_on_any_target(report: ModelFindings) -> None:
    """Without a stack, what only some targets refuse is a warning."""
    backend = report.source.backend
    if backend in ("python", *PORTABLE):
        check_ascii_name(report, "warning")
    if backend in PORTABLE and backend not in ("vllm", BACKEND):
        check_shell_words(report, "warning")


def check_shell_words(report: ModelFindings, severity: Severity) -> None:
    """For a model that runs in Triton's Python backend, which starts it through a shell."""
    config = report.config
    why = "which Triton's Python backend passes to a shell unquoted, and then hangs."
    if severity != "error":
        why += " That affects this model where a portable backend serves it, as on `local`."
    fix = "Use letters, digits, `.`, `_` and `-`."
    if found := _SHELL.search(report.source.name):
        report.in_file(severity, "", f"The model's name holds `{found[0]}`, {why}", fix)
    words: dict[Where, str] = {
        ("instance_group", index, "name"): group.name
        for index, group in enumerate(config.instance_group)
    }
    words["default_model_filename",] = config.default_model_filename
    for where, word in words.items():
        if found := _SHELL.search(word):
            report.add(severity, where, f"`{word}` holds `{found[0]}`, {why}", fix)


def check_ascii_name(report: ModelFindings, severity: Severity) -> None:
    """For a model in the Python backend, which in 2.51 reads paths as ASCII in any locale."""
    if not report.source.name.isascii():
        cause = "The local Triton's Python backend cannot open a folder whose name is not ASCII."
        if severity != "error":
            cause += " Other releases of Triton may not either."
        report.in_file(severity, "", cause, "Rename the model without accents.")


def _check_name(report: ModelFindings) -> None:
    name, given = report.source.name, report.config.name
    if given and composed(given) != name:
        cause = f"The config names the model `{given}`, and its folder is `{name}`."
        report.error(("name",), cause, "Make them the same, or remove `name`.")
    if any("\udc80" <= char <= "\udcff" for char in name):
        report.in_file("error", "", "The folder's name is not UTF-8.", "Rename it.")
    elif name != name.strip() or not name.isprintable():
        cause = "The folder's name has an invisible character, which clients must send too."
        report.in_file("warning", "", cause, "Rename it.")


def _check_config_is_read(report: ModelFindings) -> None:
    files = report.source.listing.files
    for path in () if CONFIG in files else filter(_STRAY_CONFIG.fullmatch, files):
        cause = f"Triton ignores this file: it reads only `{CONFIG}`, beside the version folders."
        report.in_file("warning", path, cause, "Rename or move it.")


def _check_unknown_backend(report: ModelFindings) -> None:
    """It may be the user's own, so it is legal."""
    backend = report.source.backend
    near = difflib.get_close_matches(backend.lower(), KNOWN_BACKENDS, n=1, cutoff=0.8)
    if meant := _NICKNAMES.get(backend.lower()) or next(iter(near), None):
        cause = f"NVIDIA has no backend `{backend}`."
        report.warn(("backend",), cause, f"Did you mean `{meant}`?")
    elif not report.config.backend:
        cause = f"With no backend named, Triton takes `{backend}` from the folder's name."
        report.warn(("backend",), cause, "Name the backend in config.pbtxt.")
    else:
        cause = f"The backend `{backend}` is unknown to tritonup, so its files were not checked."
        report.add("note", ("backend",), cause, "Make sure that the image has it.")
