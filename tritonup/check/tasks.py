"""A model of the `tritonup` backend: its `model.json`, its tensors, its files and its packages."""

import posixpath
import re
from dataclasses import asdict
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tritonup.backends.served.engine.settings import TASKS, BadSetting, Settings, parse
from tritonup.backends.served.engine.stages import read_stages
from tritonup.check.checkpoint import check_checkpoint
from tritonup.check.formats import PLACEHOLDERS, ModelFormat, sniff
from tritonup.check.report import ModelFindings, type_name
from tritonup.check.vllm import HUB_NAME, Engine
from tritonup.errors import suggest
from tritonup.repository.findings import quoted
from tritonup.repository.requirements import parse_requirement
from tritonup.repository.sample import SAMPLE
from tritonup.repository.text import line_of_key, read_json, read_text

_COMMIT = re.compile(r"[0-9a-f]{40}")
_TAKE_FILES = ("image-classification", "speech-to-text")
_VECTORS = ("embedding", "probs")


def check_task(report: ModelFindings, path: str) -> tuple[Engine | None, list[str]]:
    """Returns its settings if they name a model elsewhere, and the files with its weights."""
    given, text = read_json(report.path(path)), read_text(report.path(path))
    if not (settings := _parse(report, path, text, given)):
        return None, []
    values = {key: value for key, value in asdict(settings).items() if value is not None}
    engine = Engine(report, path, text, values, {})
    _check_tensors(report, settings.task)
    _check_packages(engine, settings)
    if settings.task in _TAKE_FILES and SAMPLE not in report.source.listing.files:
        cause = f"It has no {SAMPLE}, and the request that tritonup makes up is no real file."
        report.in_file("warning", "", cause, "Add one, as `tritonup add` does, or `up` fails.")
    if not TASKS[settings.task].inputs:
        return None, _check_file(engine)
    if engine.folder:
        return None, _check_folder(engine)
    return (engine if _check_hub_name(engine, settings) else None), []


def _parse(report: ModelFindings, path: str, text: str, given: Any) -> Settings | None:
    """Reports every wrong key, where `parse` stops at the first."""
    for _ in range(50):
        try:
            return parse(given)
        except BadSetting as fault:
            report.in_file("error", path, fault.cause, fault.fix, line_of_key(text, fault.key))
            if fault.key in ("", "task", "model"):
                return None
            given = {key: value for key, value in given.items() if key != fault.key}
            if not {"task", "model"} <= given.keys():
                return None  # The key was one of them, misspelt.
    return None


def _check_tensors(report: ModelFindings, name: str) -> None:
    task, config = TASKS[name], report.config
    if config.model_transaction_policy.decoupled:
        where = "model_transaction_policy"
        report.error((where,), "The engine answers each request once.", f"Remove `{where}`.")
    if task.inputs and config.max_batch_size < 1:
        cause = f"The task `{name}` takes batches, and `max_batch_size` allows none."
        report.error(("max_batch_size",), cause, "Write `max_batch_size: 64`.")
    for side, wanted in (("input", task.inputs), ("output", task.outputs)):
        listed = getattr(config, side)
        strangers = [one.name for one in listed if wanted and one.name not in wanted]
        for index, tensor in enumerate(listed if wanted else ()):
            if tensor.name in strangers:
                cause = f"The task `{name}` has no {side} `{tensor.name}`."
                report.error((side, index, "name"), cause, f"It has {quoted(wanted)}.")
            else:
                _check_tensor(report, side, index, wanted[tensor.name])
        absent = [one for one in wanted if one not in {tensor.name for tensor in listed}]
        if not listed or (side == "input" and absent and not strangers):
            entry = absent and f'{{ name: "{absent[0]}", data_type: {wanted[absent[0]]}, dims: '
            size = "-1" if absent and absent[0] in _VECTORS else "1"
            fix = (
                f"Add `{side} [ {entry}[ {size} ] }} ]`." if entry else "Run `tritonup add` again."
            )
            what = f"the {side} `{absent[0]}`" if absent else f"its {side}s"
            report.error((side,), f"The task `{name}` needs {what} in the config.", fix)


def _check_tensor(report: ModelFindings, side: str, index: int, data_type: str) -> None:
    tensor = getattr(report.config, side)[index]
    if tensor.data_type and type_name(tensor.data_type) != data_type:
        cause = (
            f"`{tensor.name}` is {type_name(tensor.data_type)}, and the engine uses {data_type}."
        )
        report.error((side, index, "data_type"), cause, f"Write `data_type: {data_type}`.")
    dims, vector = list(tensor.dims), tensor.name in _VECTORS
    if dims and (len(dims) > 1 or not (vector or dims == [1] or (side, dims) == ("output", [-1]))):
        cause = f"`{tensor.name}` has the dims {dims}, and the batch is not written there."
        fix = "Write its length alone, or `dims: [ -1 ]`." if vector else "Write `dims: [ 1 ]`."
        report.error((side, index, "dims"), cause, fix)


def _check_packages(engine: Engine, settings: Settings) -> None:
    report = engine.report
    lines = [(parse_requirement(line.text), line) for line in report.source.requirements]
    listed = {canonicalize_name(wish.name): (wish, line) for wish, line in lines if wish}
    needed = [*TASKS[settings.task].requirements, *["skops"] * settings.model.endswith(".skops")]
    absent = []
    for need in map(Requirement, needed):
        wish, line = listed.get(canonicalize_name(need.name), (None, None))
        if not (wish and line):
            absent.append(str(need))
        elif _is_older(wish, need):
            cause = f"`{wish}` is too old for the engine."
            path = posixpath.relpath(line.file, report.source.folder)
            report.in_file("error", path, cause, f"Write `{need}`.", line.number)
    if absent:
        cause = f"The task `{settings.task}` needs packages that the model does not list."
        fix = f"Add the {'lines' if absent[1:] else 'line'} {quoted(absent)} to this file."
        report.in_file("error", "requirements.txt", cause, fix)


def _is_older(wish: Requirement, need: Requirement) -> bool:
    """Whether `wish` allows only versions below the least that `need` names."""
    for least in (Version(spec.version) for spec in need.specifier):
        for cap in (spec for spec in wish.specifier if spec.operator in ("==", "<", "<=")):
            if not cap.contains(least) and Version(cap.version.removesuffix(".*")) <= least:
                return True
    return False


def _check_file(engine: Engine) -> list[str]:
    report, path = engine.report, engine.folder
    if not path or path not in report.source.listing.files:
        _refuse_absent(engine, "file", "Put it there, or correct `model`.")
        return []
    found = sniff(report.path(path))
    if found in (*PLACEHOLDERS, ModelFormat.PAGE):
        what, advice = found.value
        report.in_file("error", path, f"It is {what}.", advice)
    return [path]


def _check_folder(engine: Engine) -> list[str]:
    report, folder = engine.report, engine.folder
    files = report.source.listing.files

    def read(name: str) -> Any:
        path = posixpath.normpath(f"{folder}/{name}")
        return read_json(report.path(path)) if path in files else None

    if not any(path.endswith("/config.json") and path.startswith(f"{folder}/") for path in files):
        cause = f"`{engine.model}` is not a folder with a config.json."
        engine.add("error", "model", cause, "Name a folder with the whole Hugging Face model.")
        return []
    try:
        read_stages(read)
    except ValueError as refusal:
        cause, _, fix = str(refusal).partition(". ")
        engine.add("error", "model", f"{cause.rstrip('.')}.", fix or "Download the model again.")
    return check_checkpoint(engine)


def _check_hub_name(engine: Engine, settings: Settings) -> bool:
    """Returns whether `model` names a repository on Hugging Face."""
    model, pinned = settings.model, _COMMIT.fullmatch(settings.revision or "")
    if model.startswith("/"):
        cause = f"`{model}` is not deployed with the model, so the server must have it already."
        engine.add("warning", "model", cause, "Put the folder beside model.json.")
    elif "://" in model or "@" in model:
        fix = "Write only `OWNER/NAME`, and put a commit in `revision`."
        engine.add("error", "model", f"`{model}` is not a model's name.", fix)
    elif not HUB_NAME.fullmatch(model) or not ("/" in model or settings.revision):
        _refuse_absent(engine, "folder", "Put it there, or write `OWNER/NAME` for Hugging Face.")
    else:
        if not pinned:
            cause = f"`{model}` is not pinned to a commit, so a restart may serve other weights."
            fix = f"Set `revision` to the 40 characters of one: https://huggingface.co/{model}/commits"
            engine.add("warning", "revision" if settings.revision else "model", cause, f"{fix}.")
        return True
    return False


def _refuse_absent(engine: Engine, kind: str, fix: str) -> None:
    listing, version = engine.report.source.listing, posixpath.dirname(engine.path)
    if posixpath.normpath(f"{version}/{engine.model}") not in listing.broken:  # It has an error.
        beside = [name for name in listing.names_in(version) if name != "model.json"]
        near = suggest(engine.model, beside[:1000]).strip()
        cause = f"There is no {kind} `{engine.model}` beside model.json."
        engine.add("error", "model", cause, near or fix)
