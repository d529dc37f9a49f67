"""`check --run`: choose the models that this computer can try, and judge how they did."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal

import psutil
from packaging.utils import canonicalize_name

from tritonup.app.release import NAME, build_app
from tritonup.app.source import AppSpec
from tritonup.check.main_memory import on_cpu
from tritonup.check.memory import measure
from tritonup.check.models import check_models
from tritonup.check.profile import profile_for
from tritonup.check.run import CheckResult, check_repository, check_script
from tritonup.check.trial_findings import ONLY_THERE, Circumstances, about_failure, about_install
from tritonup.progress import OnProgress
from tritonup.repository import Release, build_release
from tritonup.repository.findings import Finding, printable, quoted
from tritonup.repository.requirements import parse_requirement
from tritonup.repository.selection import Selection, select
from tritonup.settings import Settings
from tritonup.settings.base import ServerSettings
from tritonup.sizing.computer import this_computer
from tritonup.sizing.hardware import in_gib
from tritonup.targets import TARGETS
from tritonup.trial import InstallError, Trial, TryOut

Result = Literal["answered", "loaded", "failed", "not tried"]
_WORDS: dict[Result, str] = {
    "answered": "Answered on this computer",
    "loaded": "Only loaded",
    "failed": "Failed",
    "not tried": "Not tried",
}
_HERE = next(target for target in TARGETS.values() if target.trial)
_SHARED = set(ServerSettings.model_fields) - {"target", "port", "openai", "model_aliases"}
_MEMORY_PER_WEIGHT = 2  # A CPU may hold 16-bit weights in 32 bits, or load them through a copy.


@dataclass
class TrialReport:
    """What running the models adds to a `CheckResult`."""

    results: dict[str, Result] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    """Why each model was not tried."""

    def skip(self, name: str, place: Path, why: str, fix: str) -> None:
        self.add(name, Finding("note", place, None, f"It was not tried. {why}", fix))

    def summary(self) -> Iterator[str]:
        """A line for each result, with the models that had it."""
        for result, words in _WORDS.items():
            if names := sorted(name for name, own in self.results.items() if own == result):
                yield printable(f"{words}: {quoted(names, 30)}.")

    def add(self, name: str, finding: Finding) -> None:
        """A note excuses the model."""
        self.findings.append(finding)
        self.results[name] = "not tried" if finding.severity == "note" else "failed"
        if finding.severity == "note":
            self.reasons[name] = finding.cause.removeprefix("It was not tried. ")


def try_repository(
    root: Path,
    checked: CheckResult,
    settings: Settings | None,
    report: OnProgress,
    *,
    withheld: Collection[str] = (),
) -> TrialReport:
    """`checked` is what reading them found. `withheld` are the secrets that `env` lacks."""
    selection = select(root, settings.models if settings else ())
    sources, here, told = selection.sources, _here(settings), TrialReport()
    for name, _ in _errors(selection, checked):
        told.skip(name, sources[name].folder, "It has errors.", "Correct them, and run it again.")
    for name, finding in _errors(selection, check_repository(root, here), besides=told.results):
        told.skip(name, sources[name].folder, f"On this computer: {finding.cause}", ONLY_THERE)
    _skip_too_large(selection, told)
    backends = {source.backend for source in sources.values()} - {"", "ensemble"}
    profile = profile_for(settings, backends) if settings else None
    while names := _remaining(selection, told):
        release = _with_choices(build_release(root, names), here)
        members = {member for source in sources.values() for member in source.members}
        release = replace(release, selected=tuple(set(selection.selected) - members))
        try:
            trial = _try_out(release, here, report)
        except InstallError as error:
            for name in _needing(release, str(error)):
                place = next(
                    (line.file for line in sources[name].requirements), sources[name].folder
                )
                told.add(name, about_install(place, str(error), has_stack=bool(settings)))
            continue
        how = Circumstances(profile, trial.has_gpu, withheld, trial.log)
        for failure in trial.failures:
            model = release[failure.model]
            told.add(model.name, about_failure(failure, model, model.folder, how))
        _record(trial, release, told, lambda name: sources[name].folder)
    return told


def try_script(
    spec: AppSpec,
    checked: CheckResult,
    settings: Settings | None,
    report: OnProgress,
    *,
    withheld: Collection[str] = (),
) -> TrialReport:
    """As `try_repository`, for a PyTriton script. It is named `app` until it has bound models."""
    here, told = _here(settings), TrialReport()
    if checked.of("error"):
        told.skip(NAME, spec.script, "It has errors.", "Correct them, and run it again.")
        return told
    if errors := check_script(spec, here).of("error"):
        told.skip(NAME, spec.script, f"On this computer: {errors[0].cause}", ONLY_THERE)
        return told
    release = _with_choices(build_app(spec, cache_bytes=here.response_cache_size), here)
    try:
        trial = _try_out(release, here, report)
    except InstallError as error:
        told.add(NAME, about_install(spec.script, str(error), has_stack=True))
        return told
    profile = profile_for(settings, ()) if settings else None
    how = Circumstances(profile, trial.has_gpu, withheld, trial.log)
    for failure in trial.failures:
        told.add(
            failure.model, about_failure(failure, release[NAME], spec.script, how, is_app=True)
        )
    _record(trial, release, told, lambda _: spec.script)
    return told


def _here(settings: Settings | None) -> ServerSettings:
    """The stack's settings, as they would be on this computer."""
    own: ServerSettings = resolve_name(_HERE.settings)(target=_HERE.name)
    if not settings:
        return own
    shared = _SHARED.intersection(type(settings).model_fields)
    here = own.model_copy(update={key: getattr(settings, key) for key in shared})
    here.__pydantic_private__ = settings.__pydantic_private__  # Whether `env` was encrypted.
    return here


def _with_choices(release: Release, settings: Settings) -> Release:
    return replace(release, waived=settings.skip_proof, cache_bytes=settings.response_cache_size)


def _try_out(release: Release, here: ServerSettings, report: OnProgress) -> Trial:
    try_out: TryOut = resolve_name(_HERE.trial)
    return try_out(
        release,
        here.plain_env(),
        secret_names=here.secret_env_names(),
        load_seconds=here.load_timeout.total_seconds(),
        report=report,
    )


def _errors(
    selection: Selection, checked: CheckResult, besides: Collection[str] = ()
) -> list[tuple[str, Finding]]:
    """Each model that has an error, with its first."""
    errors, found = checked.of("error"), []
    for name, source in selection.sources.items():
        # Its own may be in another folder, as a file of requirements that it includes.
        own = (e for e in errors if e.file.is_relative_to(source.folder) or e in source.findings)
        if name not in besides and (first := next(own, None)):
            found.append((name, first))
    return found


def _skip_too_large(selection: Selection, told: TrialReport) -> None:
    """The smallest go first. Swapping would stall this computer, and any stack that it serves."""
    models, needed = check_models(selection), Counter[str]()
    for need in measure(models, portable=True):
        needed[need.name] += need.weights * _MEMORY_PER_WEIGHT
    for one in on_cpu(models, this_computer()):
        needed[one.name] += one.footprint.loading * one.instances
    free = psutil.virtual_memory().available
    for name, size in reversed(needed.most_common()):
        if name in told.results:
            continue
        if size <= free:
            free -= size
        else:
            why = f"It may take {in_gib(size)}, and this computer has {in_gib(free)} to spare."
            told.skip(name, selection.sources[name].folder, why, "Try it on a larger computer.")


def _remaining(selection: Selection, told: TrialReport) -> list[str]:
    """The models without a result, once those that call a model with a bad one are skipped."""
    while True:
        bad = {name for name, result in told.results.items() if result in ("failed", "not tried")}
        # A member that could not be read at all has no source.
        bad |= {m for one in selection.sources.values() for m in one.members} - set(
            selection.sources
        )
        left = {n: source for n, source in selection.sources.items() if n not in told.results}
        lacks = {
            name: sorted(bad & {*source.members, *source.callees}) for name, source in left.items()
        }
        if not any(lacks.values()):
            return list(left)
        for name in filter(lacks.get, lacks):
            why = f"It calls {quoted(lacks[name])}, which did not run."
            told.skip(name, left[name].folder, why, "See what is said about that.")


def _needing(release: Release, error: str) -> list[str]:
    """The models whose requirements pip's error names; else all that may have a part in it."""
    lines = "\n".join(re.findall(r"^.*(?:ERROR|error|requested|depends on).*$", error, re.M))
    named = set(map(canonicalize_name, re.findall(r"\w[\w.-]*\w", lines)))

    def names(requirements: Iterable[str]) -> set[str]:
        return {canonicalize_name(r.name) for r in map(parse_requirement, requirements) if r}

    models = release.models
    found = [m for m in models if names(m.requirements) & named]
    return [m.name for m in found or [m for m in models if m.requirements] or models]


def _record(
    trial: Trial, release: Release, told: TrialReport, place: Callable[[str], Path]
) -> None:
    for name in trial.unasked:
        why = f"Triton had crashed before `{name}` was asked."
        told.skip(name, place(name), why, "Correct the model that crashed it.")
    for name in trial.empty:
        cause = f"`{name}` answered with none of the outputs that it declares."
        fix = "Give the tensors that its code returns the same names as those outputs."
        told.findings.append(Finding("warning", place(name), None, cause, fix))
    # A member has answered through its ensemble. Code may have called nothing for this request.
    answered = set(trial.answered)
    for model in reversed(release.models):
        answered.update(model.members if model.name in answered else ())
    for name in trial.loaded:
        told.results.setdefault(name, "answered" if name in answered else "loaded")
