"""A vLLM model in GGUF: its name, its files' headers, and the engine that is to read them."""

import posixpath
import re
from contextlib import suppress
from dataclasses import replace

from packaging.utils import canonicalize_name

from tritonup.backends.served.vllm import gguf_files
from tritonup.backends.served.vllm.gguf_header import BadFile, Header, read_file, why_not_portable
from tritonup.check.architecture import portable_language
from tritonup.check.formats import PLACEHOLDERS, ModelFormat, sniff
from tritonup.check.gguf_kind import why_no_model
from tritonup.check.profile import ServerProfile
from tritonup.check.vllm import Engine
from tritonup.images import STANDARD
from tritonup.repository.findings import Severity, unreadable
from tritonup.repository.requirements import parse_requirement
from tritonup.sizing.hardware import in_gib
from tritonup.sizing.needs import uses_gpu

_QUANTIZATION = re.compile(r"(.*-)?([IT]?Q|B?F|MXFP|NVFP)[0-9]\w*", re.IGNORECASE)
_PLUGIN = "vllm-gguf-plugin"
# The first images with vLLM 0.12 or later, which knows `:Q4_K_M`, and with 0.24, which has no GGUF.
_SHORT_NAMES_SINCE, _PLUGIN_SINCE = "26.01", "26.07"
_ADD_PLUGIN = f"Add `{_PLUGIN}` to the model's requirements.txt."


def check_gguf(engine: Engine) -> list[str]:
    """Fills `engine.headers` from the version folder or the cache. Returns the former's files."""
    remote, paths = engine.on_hub, _local_files(engine) if engine.folder else []
    headers = [_read(engine, path) for path in paths]
    if remote and remote.quantization and not _QUANTIZATION.fullmatch(remote.quantization):
        cause = f"`{remote.quantization}` is not a GGUF quantization, such as `Q4_K_M`."
        engine.add("error", "model", cause, 'To name a branch or a commit, set `"revision"`.')
    elif remote:
        with suppress(BadFile, OSError):  # The server may have a sound copy.
            headers = [read_file(path) for path in remote.cached(engine.values.get("revision"))]
    whole = [header for header in headers if header]
    if whole and len(whole) == len(headers) and _is_model(engine, whole):
        # Without the vocabulary, which takes tens of megabytes.
        small = {k: v for k, v in whole[0].values.items() if not isinstance(v, list)}
        engine.headers.extend([replace(whole[0], values=small), *whole[1:]])
    return paths


def check_gguf_on_any_target(engine: Engine) -> None:
    if engine.headers and (reason := why_not_portable(engine.headers)):
        engine.add("warning", "model", reason, "Only NVIDIA's vLLM image may serve it.")
    cause = f"NVIDIA's vLLM image needs the plugin `{_PLUGIN}` for GGUF from {_PLUGIN_SINCE} on."
    engine.add("note", "model", cause, "Run `tritonup check --stack NAME` to check your image.")


def check_gguf_fit(engine: Engine, target: ServerProfile) -> None:
    if "vllm" in target.portable:
        _check_portable(engine, target)
    elif target.runs_vllm and target.release:
        _check_vllm(engine, target)
    elif not _has_plugin(engine):
        cause = f"vLLM needs a plugin for GGUF from 0.24 on, as in NVIDIA's image {_PLUGIN_SINCE}."
        engine.add("warning", "model", cause, f"If your image has such a vLLM: {_ADD_PLUGIN}")


def portable_way(target: ServerProfile) -> str:
    """A sentence on how to have the portable engine instead of vLLM, where that can be had."""
    if not target.pulls_nvidia_images:
        return ""
    return f" Or set `image` to {STANDARD.name}, where the portable engine serves it."


def _local_files(engine: Engine) -> list[str]:
    listing, place = engine.report.source.listing, str(engine.folder)
    if place in listing.files:
        return gguf_files.parts(place)
    inside = "" if place == "." else f"{place}/"
    names = (path.removeprefix(inside) for path in listing.files if path.startswith(inside))
    try:
        chosen = gguf_files.choose(names, gguf_files.split_quantization(engine.model)[1])
    except gguf_files.NoSuchFile as absent:
        engine.add("error", "model", f"`{engine.model}`: {absent}", "Name one of them.")
        return []
    return [inside + name for name in chosen]


def _read(engine: Engine, path: str) -> Header | None:
    report = engine.report
    if path not in report.source.listing.files:
        if path not in report.source.listing.broken:
            cause = f"The model is split, and its part `{posixpath.basename(path)}` is missing."
            engine.add("error", "model", cause, "Put every part in the same folder.")
        return None
    found = sniff(report.path(path))
    what, advice = found.value
    if found in (*PLACEHOLDERS, ModelFormat.PAGE):
        report.in_file("error", path, f"It is {what}.", advice)
    elif found is not ModelFormat.GGUF:
        cause = f"It is {what}, and `model` must name a folder or a GGUF file."
        report.in_file("error", path, cause, "For other weights, name their folder.")
    else:
        try:
            return read_file(report.path(path))
        except BadFile as fault:
            report.in_file("error", path, fault.cause, fault.fix)
        except OSError as reason:
            raise unreadable(report.path(path), reason) from None
    return None


def _is_model(engine: Engine, headers: list[Header]) -> bool:
    if fault := why_no_model(headers):
        cause, fix = f"The GGUF file {fault[0]}.", fault[1]
    elif not headers[0].tokens and "tokenizer" not in engine.values:
        cause, fix = "The GGUF file has no vocabulary.", "Set `tokenizer` to the original model."
    else:
        return True
    engine.add("error", "model", cause, fix)
    return False


def _check_portable(engine: Engine, target: ServerProfile) -> None:
    if engine.headers and (reason := why_not_portable(engine.headers)):
        engine.add("error", "model", reason, "Name the original weights, or use a vLLM image.")
        return
    language = portable_language(engine)
    shape = language.shape
    if not shape.parameters:
        if not engine.folder:  # A file here that cannot be read has its own error.
            cause = (
                "The portable engine unpacks GGUF weights to 2 or 4 bytes each. "
                f"tritonup cannot tell offline how many `{engine.model}` has."
            )
            engine.add("note", "model", cause, "Add it with `tritonup add`, which records that.")
    elif target.has_gpu and uses_gpu(engine.report.config):  # `main_memory` speaks of the others.
        cause = (
            f"{'Going by its name, its' if shape.guessed else 'Its'} weights take "
            f"{in_gib(language.weights)} of the GPU, and as much main memory while they load. They "
            f"are saved in {in_gib(shape.weight_bytes)}, but the portable engine unpacks them to "
            f"{language.element_bytes} bytes each."
        )
        fix = "A smaller quantization saves no memory, except in NVIDIA's vLLM image."
        engine.add("note", "model", cause, fix)


def _check_vllm(engine: Engine, profile: ServerProfile) -> None:
    image, other = f"NVIDIA's image {profile.release}", portable_way(profile)
    if profile.release >= _PLUGIN_SINCE:
        if not _has_plugin(engine):
            cause = f"The vLLM in {image} reads GGUF only with a plugin."
            # An image of the user's own, named for NVIDIA's, may have it already.
            severity: Severity = "error" if profile.pulls_nvidia_images else "warning"
            engine.add(severity, "model", cause, _ADD_PLUGIN + other)
        return
    remote = engine.on_hub
    later = f"Images from {_PLUGIN_SINCE} on accept this name, given the plugin `{_PLUGIN}`."
    if remote and remote.quantization and profile.release < _SHORT_NAMES_SINCE:
        cause = f"The vLLM in {image} does not know names that end in `:{remote.quantization}`."
        engine.add("error", "model", cause, later + other)
    elif remote and remote.file and not {"tokenizer", "hf_config_path"} <= set(engine.values):
        cause = f"The vLLM in {image} cannot read a config from a GGUF file on Hugging Face."
        fix = f"Set `tokenizer` and `hf_config_path` to the original model. {later}"
        engine.add("error", "model", cause, fix + other)
    else:
        cause = f"The vLLM in {image} reads GGUF by itself, as an experimental feature."
        engine.add(
            "note", "model", cause, f"From {_PLUGIN_SINCE} on it needs the plugin `{_PLUGIN}`."
        )
    if engine.headers and engine.headers[0].parts > 1:
        cause = f"The vLLM in {image} cannot read a split GGUF model."
        engine.add("error", "model", cause, f"Join it with `llama-gguf-split --merge`.{other}")


def _has_plugin(engine: Engine) -> bool:
    wanted = (parse_requirement(line.text) for line in engine.report.source.requirements)
    return any(canonicalize_name(each.name) == _PLUGIN for each in wanted if each)
