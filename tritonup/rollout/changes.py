"""What differs between two releases, and what an update will therefore do. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # A provider's diff needs none of its slow imports.
    from tritonup.repository import Model, Release

_VLLM_DEFAULT_SHARE = 0.9
_USABLE_SHARE = 0.9
RESTARTS_ON = {
    "image": "the image changes",
    "runtime": "its backends change",
    "requirements": "the models' requirements change",
    "port": "`port` changes",
    "env": "`env` changes",
    "gpu": "`gpu` changes",
    "form": "`app` is set or removed",
    "tritonRecipe": "this version of tritonup starts it differently",
    "serialLoad": "vLLM must no longer load beside other models",
    "askedOptions": "its response cache, rate limiter or histograms must start afresh",
    "launch": "the way in which it is started changes",
}


@dataclass(frozen=True)
class Entry:
    """One model of a release."""

    key: str
    """Names its content."""
    members: tuple[str, ...] = ()


Manifest = Mapping[str, Entry]


def manifest_of(release: "Release") -> dict[str, Entry]:
    """The release's models by name."""
    return {model.name: Entry(model.digest[:16], model.members) for model in release.models}


def to_rows(manifest: Manifest) -> list[list[str]]:
    """A manifest as JSON or Pulumi can store it: rows of name, key and members."""
    return [[name, entry.key, *entry.members] for name, entry in manifest.items()]


def from_rows(rows: Iterable[Sequence[str]] | None) -> dict[str, Entry]:
    """The reverse of `to_rows`."""
    return {name: Entry(key, tuple(members)) for name, key, *members in rows or ()}


@dataclass(frozen=True)
class Changes:
    """Names of models."""

    added: tuple[str, ...]
    changed: tuple[str, ...]
    removed: tuple[str, ...]

    @classmethod
    def between(cls, old: Manifest, new: Manifest) -> "Changes":
        return cls(
            added=tuple(name for name in new if name not in old),
            changed=tuple(name for name in new if name in old and old[name] != new[name]),
            removed=tuple(name for name in old if name not in new),
        )

    @property
    def loaded(self) -> tuple[str, ...]:
        """The models that an update must load."""
        return self.added + self.changed

    def __bool__(self) -> bool:
        return bool(self.loaded or self.removed)


def reload_obstacles(release: "Release", *, gpu: bool, native_vllm: bool) -> dict[str, str]:
    """The models that cannot be loaded beside their old selves, each with the reason."""
    if release.app:
        return {release.models[0].name: "is a script, which owns its Triton"}
    found = {}
    llms = [model for model in release.models if model.backend == "vllm"]
    members = {member for model in release.models for member in model.members}
    taken = 1.0 if release.divides_gpu else sum(map(_memory_share, llms))
    for model in llms:
        copies = 2 if model.name in members else 1  # A member may need a shadow as well.
        if gpu and round(taken + copies * _memory_share(model), 6) > _USABLE_SHARE:
            found[model.name] = "does not fit twice in GPU memory"
        elif native_vllm and "REPORT_CUSTOM_METRICS" in model.config.parameters:
            found[model.name] = "reports custom metrics, with which a reload crashes Triton"
    return found


@dataclass(frozen=True)
class UpdatePlan:
    """Triton restarts if there is a reason to. Otherwise the changed models are swapped."""

    changes: Changes
    restarts_because: list[str]

    def __str__(self) -> str:
        return preview(self.changes, self.restarts_because)


def plan_update(
    old: Manifest,
    new: Manifest,
    *,
    altered: Iterable[str],
    fault: str = "",
    obstacles: Mapping[str, str] | None = None,
    app: bool = False,
) -> UpdatePlan:
    """For the preview and for the update. `altered` has keys of `RESTARTS_ON`."""
    changes = Changes.between(old, new)
    reasons = [*filter(None, [fault]), *(RESTARTS_ON[key] for key in altered)]
    reasons += restart_reasons(changes, obstacles or {})
    if app and changes and not reasons:
        reasons.append("the app changes")
    return UpdatePlan(changes, list(dict.fromkeys(reasons)))


def restart_reasons(changes: Changes, obstacles: Mapping[str, str]) -> list[str]:
    """Why these changes need a restart, given `reload_obstacles` of the old and the new release."""
    # The model that takes the place of a removed one loads while that is still there.
    blocked = (*changes.changed, *(changes.removed if changes.loaded else ()))
    return [f"{name} {obstacles[name]}" for name in blocked if name in obstacles]


def preview(changes: Changes, reasons: Sequence[str]) -> str:
    """What an update will do, in words; nothing if it leaves Triton alone."""
    groups = (("added", changes.added), ("changed", changes.changed), ("removed", changes.removed))
    lines = [f"Models {verb}: {', '.join(names)}" for verb, names in groups if names]
    if reasons:
        lines.append(
            f"Triton restarts, because {' and '.join(reasons)}. Requests in flight finish; "
            "new ones fail until the models have loaded."
        )
    elif changes:
        lines.append("Triton keeps serving throughout.")
    return "\n".join(lines)


def _memory_share(model: "Model") -> float:
    with suppress(ValueError, TypeError):  # Also for a model that has no `model.json`.
        engines = model.engines.values()
        return max(float(one.get("gpu_memory_utilization", _VLLM_DEFAULT_SHARE)) for one in engines)
    return _VLLM_DEFAULT_SHARE
