"""A failure on this computer as a finding: the model's own fault, or only this computer's."""

import re
import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tritonup.check.profile import ServerProfile
from tritonup.proof import SEE_THE_LOG, Failure
from tritonup.remedies import CUDA_LIBRARY, missing_library, missing_module, remedy
from tritonup.repository import Model
from tritonup.repository.findings import Finding, Severity, quoted
from tritonup.tracebacks import START, exceptions

ONLY_THERE = "Only a deployment can test it."
_WANTS_GPU = re.compile(
    r"NVIDIA driver|not compiled with CUDA|No CUDA GPUs|on a CUDA device|CUDA driver version"
    rf"|no CUDA-capable device|cudaErrorInsufficientDriver|{CUDA_LIBRARY}"
)
_OFFLINE = re.compile(
    r"NewConnectionError|NameResolutionError|ProxyError|ConnectTimeoutError|in name resolution"
)
# Triton's `At:` lists the innermost frame first, and Python's traceback lists it last.
_TRITONS_FRAME = r"({}/[^\n(]+\.py)\((\d+)\)"
_PYTHONS_FRAME = r'File "({}/[^\n"]+)", line (\d+)'
_PREAMBLE = re.compile(
    r"failed to load '.*?' version \d+: (Internal: )?|The server answered \d+: "
    r"|Failed to process the request\(s\) for model (instance )?'.*?', message: "
    r"|TritonModelException: Model execute error: "
)


@dataclass(frozen=True)
class Circumstances:
    """How the trial differed from the stack's server."""

    profile: ServerProfile | None
    has_gpu: bool
    withheld: Collection[str]
    """The stack's secrets that the models did not get."""
    log: Path | None


def about_failure(
    failure: Failure, model: Model, place: Path, how: Circumstances, *, is_app: bool = False
) -> Finding:
    """At the line of the user's code that raised, or else at `place`."""
    text, log = failure.cause, f"Triton's log is in {how.log}."
    cause, (file, line) = _gist(text), _frame(text, model.folder) or (place, None)
    if why := _excuse(text, model, how, is_app=is_app):
        return Finding("note", file, line, f"It was not tried. {why} {cause}", ONLY_THERE)
    severity: Severity = "error"
    fix = failure.fix.replace(SEE_THE_LOG, log) or remedy(text) or f"Correct it. {log}"
    if how.withheld:
        severity = "warning"
        fix = f"It ran without the secret {quoted(how.withheld)}, which may be the cause. {fix}"
    elif model.backend == "vllm" and how.profile and how.profile.runs_vllm:
        severity = "warning"
        fix = f"It ran on the portable backend, and the stack has vLLM itself. {fix}"
    return Finding(severity, file, line, cause, fix)


def about_install(place: Path, error: str, *, has_stack: bool) -> Finding:
    """Without a stack, models that cannot share an environment may never have to."""
    lines = [line.strip() for line in error.splitlines() if line.strip()]
    said = " ".join([line for line in lines if line.lower().startswith("error")] or lines)
    if _OFFLINE.search(error):
        cause = "It was not tried. pip could not reach the index of packages."
        return Finding("note", place, None, cause, "Connect this computer, and run it again.")
    if "ResolutionImpossible" in error and not has_stack:
        cause = f"It was not tried. The models' requirements conflict. {said}"
        return Finding("note", place, None, cause, "Give `--stack`, to try one stack's models.")
    cause = f"pip could not install its requirements. {said}"
    return Finding("error", place, None, cause, "Correct the package's name or version.")


def _excuse(text: str, model: Model, how: Circumstances, *, is_app: bool) -> str:
    """What this computer lacks, and the stack's server may have."""
    profile = how.profile
    elsewhere = not (profile and profile.is_local)
    if (
        _WANTS_GPU.search(text)
        and not how.has_gpu
        and elsewhere
        and (not profile or profile.has_gpu)
    ):
        return "It needs a GPU, and none is free here."
    if not elsewhere:
        return ""
    if "CUDA out of memory" in text:
        return "This computer's GPU is too small."
    if _OFFLINE.search(text):
        return "It needs a server that this computer cannot reach."
    if missing_library(text) and model.system_packages:
        return "This computer lacks a library of its apt.txt."
    module = missing_module(text).partition(".")[0]
    if (
        module
        and profile
        and not is_app
        and (not profile.packages or profile.packages.may_have(module))
    ):
        return f"Its requirements lack `{module}`, which the stack's image may have."
    return ""


def _gist(text: str) -> str:
    """On one line, without the stack or the advice. The log has the rest."""
    text = text.replace(remedy(text), "") if remedy(text) else text
    # An app's log is quoted with an indent, and PyTriton puts one traceback inside another.
    stack = textwrap.dedent(text.rpartition(START)[2])
    if START in text and (raised := exceptions([START, *stack.splitlines()])):
        text = f"{text.partition(START)[0].splitlines()[0]} {raised[-1].splitlines()[0]}"
    return _PREAMBLE.sub("", " ".join(re.split(r"\n\s*At:", text)[0].split()))


def _frame(text: str, folder: Path) -> tuple[Path, int] | None:
    own = re.escape(str(folder))
    frames = re.findall(_TRITONS_FRAME.format(own), text)
    frames = frames or re.findall(_PYTHONS_FRAME.format(own), text)[::-1]
    return (Path(frames[0][0]), int(frames[0][1])) if frames else None
