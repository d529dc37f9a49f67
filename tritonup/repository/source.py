"""A model's folder as the user has it, read without its weights and without giving up."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tritonup.errors import suggest
from tritonup.repository import config as configs
from tritonup.repository.callees import read_callees
from tritonup.repository.config import CONFIG
from tritonup.repository.files import Listing
from tritonup.repository.findings import SERVE_PT2, FaultyFile, Finding, error, quoted, serve_gguf
from tritonup.repository.pbtxt import Document
from tritonup.repository.requirements import RequirementLine, scan_requirements
from tritonup.repository.sample import SAMPLE, Sample, read_sample
from tritonup.repository.system_packages import APT, scan_system_packages

if TYPE_CHECKING:
    from tritonup.code.program import Use

REQUIREMENTS = re.compile(r"([0-9]+/)?requirements\.txt")
_ADD = (
    "Move the downloaded folder out of the repository, and run `tritonup add FOLDER` on it. That "
    "finds the model's task, and writes a folder that serves it."
)
_VERSION = re.compile(r"0|[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class ModelFolder:
    """What both a release and the checks start from."""

    name: str
    folder: Path
    listing: Listing
    document: Document
    backend: str
    """Empty when it cannot be told."""
    versions: tuple[int, ...]
    requirements: list[RequirementLine]
    sample: Sample | None
    findings: list[Finding]
    """No release can be cut while one of these is an error."""
    system_packages: list[RequirementLine] = field(default_factory=list)

    @property
    def config(self) -> configs.ModelConfig:
        return self.document.message

    @property
    def members(self) -> dict[str, int]:
        """The models that an ensemble calls directly, each with a line that names it."""
        steps = self.config.ensemble_scheduling.step
        return {
            configs.composed(step.model_name): self.document.line(
                "ensemble_scheduling", "step", index, "model_name"
            )
            for index, step in enumerate(steps)
            if step.model_name
        }

    @cached_property
    def callees(self) -> dict[str, "Use"]:
        """The other models that its code names, whether or not they exist."""
        from tritonup.repository.versions import served_versions  # It imports this module.

        if self.backend != "python":
            return {}
        code = self.config.default_model_filename or "model.py"
        starts = (f"{version}/{code}" for version in served_versions(self))
        found = read_callees(self.folder, self.listing, starts)
        return {name: call for name, call in found.items() if name != self.name}


def read_source(folder: Path, listing: Listing) -> ModelFolder:
    """Read the model in `folder`, which is never changed."""
    name = configs.composed(folder.name)
    document = configs.read_config(folder / CONFIG, exists=CONFIG in listing.files)
    if CONFIG in listing.broken:
        document.damaged.add(())
    findings = [*listing.findings, *document.findings]

    versions = _versions(listing)
    first = min(_carried_folders(listing, versions), default="")
    backend = configs.infer_backend(document.message, name, listing.names_in(first))
    if not versions and backend == "ensemble":
        versions = (1,)  # Git drops an ensemble's empty version folder, and Triton insists on one.
    if not all(map(document.sure, ("backend", "platform", "default_model_filename"))):
        backend = ""
    else:
        config = document.message
        ensemble = config.HasField("ensemble_scheduling") and not backend
        if not (versions or ensemble or any(map(_VERSION.fullmatch, listing.broken))):
            findings.append(_no_version(folder, listing))
        if not backend and (ensemble or config.platform or (versions and not listing.broken)):
            findings.append(_no_backend(document, listing, first))

    requirements: list[RequirementLine] = []
    for path in filter(REQUIREMENTS.fullmatch, listing.files):
        requirements += scan_requirements(folder / path, findings)
    try:
        sample = read_sample(folder) if SAMPLE in listing.files else None
    except FaultyFile as fault:
        sample = None
        findings.append(fault.finding)
    system = scan_system_packages(folder / APT, findings) if APT in listing.files else []
    return ModelFolder(
        name, folder, listing, document, backend, versions, requirements, sample, findings, system
    )


def _versions(listing: Listing) -> tuple[int, ...]:
    numbered = list(filter(_VERSION.fullmatch, listing.folders))
    # Git leaves a removed version's folder behind when `__pycache__` is in it.
    used = {path.partition("/")[0] for path in (*listing.files, *listing.broken)}
    leftovers = listing.littered - used if used.intersection(numbered) else set()
    return tuple(sorted(int(name) for name in numbered if name not in leftovers))


def _carried_folders(listing: Listing, versions: tuple[int, ...]) -> set[str]:
    return {*map(str, versions), *(path.partition("/")[0] for path in listing.files if "/" in path)}


def _no_version(folder: Path, listing: Listing) -> Finding:
    cause = "It has no version folder."
    if "config.json" in listing.files and CONFIG not in listing.files:
        return error(
            folder, "It is a Hugging Face model, which Triton cannot serve as it is.", _ADD
        )
    nested = [path for path in listing.files if path.endswith(f"/{CONFIG}")] or [
        path for path in listing.folders if "/" in path and _VERSION.fullmatch(Path(path).name)
    ]
    if nested and CONFIG not in listing.files:
        inner = folder / Path(nested[0]).parent
        return error(
            folder,
            f"This folder is not a model, but there is one further down, in {inner}.",
            f"Use {inner.parent} as the repository, or move its models up to {folder.parent}.",
        )
    misnamed = [
        name for name in listing.folders if re.fullmatch(r"(?i:v|version)?[ _-]?[0-9.]+", name)
    ]
    if misnamed:
        return error(folder, cause, f"Rename `{misnamed[0]}` to a plain number, such as `1`.")
    if quantized := [name for name in listing.files if name.endswith(".gguf")]:
        return error(folder, cause, f"Move `{quantized[0]}` into `1/`. {serve_gguf(quantized[0])}")
    if loose := [name for name in listing.files if name.startswith("model.")]:
        return error(folder, cause, f"Move {quoted(loose)} into `1/`.")
    other = "" if CONFIG in listing.files else " If it is not a model, move it elsewhere."
    return error(folder, cause, f"Put the model's file in `1/`.{other}")


def _no_backend(document: Document, listing: Listing, first: str) -> Finding:
    config = document.message
    if config.platform:
        if config.platform in {"vllm", *configs.FILE_BACKENDS.values()}:
            fix = f'Write `backend: "{config.platform}"` instead.'
        else:
            fix = suggest(config.platform, configs.PLATFORM_BACKENDS).strip()
        return error(
            document.path,
            f"Triton has no platform `{config.platform}`.",
            fix or f"Use one of {quoted(configs.PLATFORM_BACKENDS)}, or name a `backend`.",
            document.line("platform"),
        )
    if config.HasField("ensemble_scheduling"):
        cause, line = (
            "The config has `ensemble_scheduling`, but no platform.",
            document.line("ensemble_scheduling"),
        )
        return error(document.path, cause, 'Add `platform: "ensemble"`.', line)
    held = listing.names_in(first)
    cause = f"Cannot tell which backend serves it from the files in `{first}/`: {quoted(held)}."
    fix = f'Name one in {CONFIG}, such as `backend: "python"`, or use a name such as `model.onnx`.'
    if quantized := [name for name in held if name.endswith(".gguf")]:
        fix = serve_gguf(quantized[0])
    if any(name.endswith(".pt2") for name in held):
        fix = SERVE_PT2
    if "model.json" in held:
        fix = (
            f'Write `backend: "vllm"` in {CONFIG} for a model that generates text, or '
            '`backend: "tritonup"` if model.json has a `task`.'
        )
    elif any(path.endswith("/config.json") for path in listing.files):
        fix = _ADD
    if CONFIG in listing.files:
        return error(document.path, cause, fix, 1)
    return error(document.path.parent, cause, fix)
