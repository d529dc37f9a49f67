"""What can be said of a project's stacks together."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tritonup.check.main_memory import judge, on_cpu
from tritonup.check.memory import measure
from tritonup.check.models import check_models
from tritonup.check.profile import ServerProfile, profile_for
from tritonup.errors import SettingsError
from tritonup.repository.config import composed
from tritonup.repository.findings import Finding, quoted
from tritonup.repository.selection import Selection, at_home, select
from tritonup.settings import Settings
from tritonup.settings.parse import own_values
from tritonup.settings.stack_file import ProjectFiles, load_yaml
from tritonup.settings.values import Names
from tritonup.sizing.fit import cheapest, holds
from tritonup.sizing.hardware import in_gib
from tritonup.sizing.summary import catalogue_of, name_offer, summarise
from tritonup.targets import TARGETS

_USUAL_FOLDER = Settings.model_fields["model_repository"].default
_Stack = tuple[str, Selection, ServerProfile]


def describe_fit(project: ProjectFiles, name: str) -> list[str]:
    """What the models need on a stack that serves `name`, and the other stacks that are too small.

    Nothing for a model that uses no GPU, unless it is a language model. A stack that rents a GPU
    comes first.
    """
    stacks = sorted(_serving(project, name), key=lambda one: (not one[2].gpus, one[2].is_local))
    return [*_on_gpus(stacks, name), *_on_cpus(stacks, name)]


def _on_gpus(stacks: list[_Stack], name: str) -> list[str]:
    lines: list[str] = []
    for stack, selection, profile in stacks:
        gpus, settings = profile.gpus, profile.settings
        if lines and not gpus:
            break
        portable = profile.has_gpu and "vllm" in profile.portable
        needs = [n for n in measure(check_models(selection), portable=portable) if n.enough]
        if not any(need.name == name for need in needs):
            continue
        if not lines:
            lines = summarise(needs, gpus, f"GPU memory for the stack {stack}")
        elif gpus and not holds(needs, gpus):
            catalogue = catalogue_of(TARGETS[settings.target].cloud)
            lines.append(f"The models of the stack {stack} do not fit its {gpus.card}.")
            if catalogue and (offer := cheapest(needs, catalogue)):
                lines[-1] += f" Set `{catalogue.setting}` to {name_offer(offer, catalogue)}."
    return lines


def _on_cpus(stacks: list[_Stack], name: str) -> Iterator[str]:
    for stack, selection, profile in stacks:
        if "vllm" in profile.portable and selection.sources[name].backend == "vllm":
            computer = profile.computer
            placed = on_cpu(check_models(selection), computer, has_gpu=profile.has_gpu)
            if own := next((one for one in placed if one.name == name), None):
                yield f"On the stack {stack}: {own.figure}"
                if judge(placed, computer) != "note":
                    yield (
                        f"warning: {computer.name.capitalize()}'s {in_gib(computer.memory)} may be "
                        f"too little for its models. `tritonup check --stack {stack}` says more."
                    )


def _serving(project: ProjectFiles, name: str) -> Iterator[_Stack]:
    for stack in project.stack_names():
        with suppress(SettingsError, OSError):  # `check --stack` explains such a stack.
            settings = project.settings(stack)
            selection = select(project.root / at_home(settings.model_repository), settings.models)
            if name in selection.sources and not settings.app:
                backends = {one.backend for one in selection.sources.values()} - {"", "ensemble"}
                yield stack, selection, profile_for(settings, backends)


def left_out_by_stacks(project: ProjectFiles, root: Path, place: Path) -> list[Finding]:
    """One note, at `place`, on the models in `root` that the stacks' `models` do not name."""
    lists = {stack: _models_of(project, stack, root) for stack in project.stack_names()}
    sources = select(root).sources if any(lists.values()) else {}
    stacks_without: dict[tuple[str, ...], list[str]] = {}
    for stack, names in lists.items():
        served = set(map(composed, names))
        for name in reversed(sources):  # Each model before those that it calls.
            if name in served:
                served |= {
                    *sources[name].members,
                    *(n for n, call in sources[name].callees.items() if call.sure),
                }
        others = set(sources) - served
        # An ensemble stands for its members.
        others -= {member for name in others for member in sources[name].members}
        if names and others:
            stacks_without.setdefault(tuple(sorted(others)), []).append(stack)
    if not stacks_without:
        return []
    parts = (f"{quoted(names, 4)} in {', '.join(who)}" for names, who in stacks_without.items())
    cause = f"`models` leaves out {'; '.join(parts)}."
    return [
        Finding("note", place, None, cause, "To serve a model, add it to the stack's `models`.")
    ]


def _models_of(project: ProjectFiles, stack: str, root: Path) -> tuple[str, ...]:
    """Its `models`, if it serves from `root`. Its other settings need not be complete yet."""
    with suppress(SettingsError, ValidationError, OSError, ValueError):
        config = load_yaml(project.stack_file(stack)).get("config")
        given = config.items() if isinstance(config, dict) else ()
        own = own_values({str(key): value for key, value in given}, project.name)
        folder = project.root / at_home(Path(str(own.get("modelRepository") or _USUAL_FOLDER)))
        if not own.get("app") and folder.resolve() == root.resolve():
            return tuple(TypeAdapter(Names).validate_python(own.get("models") or ()))
    return ()
