"""One pass over a repository or an app, with or without a stack."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tritonup.app.check import check_app
from tritonup.app.source import AppSpec, read_app
from tritonup.check.aliases import faulty_aliases
from tritonup.check.app_samples import check_app_samples
from tritonup.check.encoders import check_generates
from tritonup.check.features import check_features
from tritonup.check.fit import check_fit
from tritonup.check.gguf import check_gguf_on_any_target
from tritonup.check.hub_access import check_hub_access
from tritonup.check.identity import check_name_on_any_target
from tritonup.check.main_memory import OnCpu, check_main_memory, note_main_memory
from tritonup.check.memory import measure
from tritonup.check.models import check_models
from tritonup.check.needs import check_app_needs, check_needs
from tritonup.check.packages import conflicts
from tritonup.check.profile import ServerProfile, profile_for
from tritonup.check.proof import check_proof
from tritonup.repository.findings import FaultyFile, Finding, Severity, quoted, refuse_errors
from tritonup.repository.selection import left_out, select
from tritonup.repository.text import line_at, read_text
from tritonup.settings import Settings
from tritonup.sizing.hardware import MIB
from tritonup.sizing.needs import Need
from tritonup.sizing.summary import summarise

_UNNAMED_STACK = Path("stack settings")
_WORTH_A_TABLE = 100 * MIB


@dataclass(frozen=True)
class CheckResult:
    models: tuple[str, ...]
    """Those that were checked."""
    findings: tuple[Finding, ...]
    """By file and line."""
    app: Path | None = None
    """The script that was checked in place of models."""
    left_out: tuple[str, ...] = ()
    """The models in the folder that the stack does not serve."""
    memory: tuple[str, ...] = ()
    """Lines on what the models need of the stack's GPU, and on the cheapest sizes."""
    on_cpu: tuple[OnCpu, ...] = field(default=(), compare=False, repr=False)
    """The language models that would run on a CPU, with what they take of main memory."""

    def of(self, severity: Severity) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == severity]


def check_repository(
    root: Path,
    settings: Settings | None = None,
    *,
    stack_file: Path | None = None,
    ask_hub: bool = False,
) -> CheckResult:
    """Check all models, or with `settings` the selected ones and their fit to the target.

    With `stack_file`, a note names the models that are not selected. With `ask_hub`, Hugging Face
    is asked about the models once nothing else is wrong.
    """
    selection = select(root, settings.models if settings else ())
    sources = selection.sources.values()
    models = check_models(selection)
    findings = [*selection.findings, *conflicts(sources, together=settings is not None)]
    others = (
        left_out(root, selection) if settings and settings.models and selection.selected else []
    )
    if stack_file and others:
        cause = describe_left_out(others, 30)
        fix = "To serve a model, add its name to `models`. To serve them all, remove `models`."
        findings.append(
            Finding("note", stack_file, line_of_setting(stack_file, "models"), cause, fix)
        )
    backends = {source.backend for source in sources} - {"", "ensemble"}
    profile = profile_for(settings, backends) if settings and models else None
    check_features(models, profile)
    check_proof(models, selection, profile)
    for engine in (engine for model in models for engine in model.contents.engines):
        check_generates(engine, profile)
    check_needs(models, selection, profile)
    memory: tuple[str, ...] = ()
    if profile:
        needs = measure(models, portable="vllm" in profile.portable) if profile.has_gpu else []
        check_fit(models, profile, needs)
        memory, on_cpu = _about_memory(needs, profile), check_main_memory(models, profile)
        if front := profile.settings.front():
            faults = faulty_aliases(front.aliases, selection)
            profile.remarks += [(kind, "modelAliases", cause, fix) for kind, cause, fix in faults]
        findings += _about_settings(profile, stack_file)
        so_far = [*findings, *(each for model in models for each in model.report.findings)]
        if ask_hub and not any(finding.severity == "error" for finding in so_far):
            check_hub_access(models, profile)
    else:
        on_cpu = note_main_memory(models)
    for model in models:
        if not settings:
            check_name_on_any_target(model.report)
        for engine in model.contents.engines:
            engine.report_typos(fatal=bool(profile and profile.runs_vllm))
            if engine.is_gguf and not settings:
                check_gguf_on_any_target(engine)
        findings += model.report.findings
    return CheckResult(
        tuple(sorted(selection.sources)),
        _ordered(findings),
        left_out=tuple(others),
        memory=memory,
        on_cpu=tuple(on_cpu),
    )


def describe_left_out(names: Sequence[str], most: int = 8) -> str:
    return f"The stack does not serve {quoted(names, most)}, which `models` leaves out."


def _about_memory(needs: list[Need], profile: ServerProfile) -> tuple[str, ...]:
    matters = any(need.language or need.added or need.weights > _WORTH_A_TABLE for need in needs)
    return tuple(summarise(needs, profile.gpus)) if matters else ()


def check_script(
    spec: AppSpec, settings: Settings | None = None, *, stack_file: Path | None = None
) -> CheckResult:
    """Check a PyTriton script, and with `settings` its fit to the target."""
    source = read_app(spec)
    findings = check_app(source, settings.env if settings else None)
    profile = profile_for(settings, ()) if settings else None
    findings = [*findings, *check_app_needs(source, profile), *check_app_samples(source, profile)]
    if settings and profile:
        # An app brings its own Triton, so the image's backends do not matter.
        profile.remarks = [one for one in profile.remarks if one[:2] != ("note", "image")]
        if settings.openai:
            cause = "An `app` gets no OpenAI front, which serves only a model repository."
            profile.remarks.append(("note", "openai", cause, "Set `openai` to false."))
        findings = [*findings, *_about_settings(profile, stack_file)]
    return CheckResult((), _ordered(findings), app=spec.script)


def check_deployment(settings: Settings) -> list[Finding]:
    """The warnings about what a stack deploys. Raises `RepositoryError`, listing every error."""
    return judge_deployment(settings).of("warning")


def judge_deployment(settings: Settings) -> CheckResult:
    """All that is known of what a stack deploys, if there is no error."""
    if settings.app:
        outcome = check_script(AppSpec.of(settings), settings)
    else:
        outcome = check_repository(settings.model_repository, settings, ask_hub=True)
    refuse_errors(outcome.findings)
    return outcome


def _about_settings(profile: ServerProfile, stack_file: Path | None) -> list[Finding]:
    return [
        Finding(severity, stack_file or _UNNAMED_STACK, line_of_setting(stack_file, key), *text)
        for severity, key, *text in profile.remarks
    ]


def _ordered(findings: list[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(dict.fromkeys(findings), key=lambda f: (str(f.file), f.line or 0)))


def line_of_setting(stack_file: Path | None, key: str) -> int | None:
    """The line on which a stack's file sets `key`."""
    try:
        text = read_text(stack_file) if stack_file else ""
    except FaultyFile:
        return None
    found = re.search(rf"""^[ \t]+["']?([\w.-]+:)?{re.escape(key)}["']?[ \t]*:""", text, re.M)
    return line_at(text, found.start()) if found else None
