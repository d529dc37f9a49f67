"""Swap the models that changed, so that each request meets the old release or the new.

Triton swaps one model at a time. Where several parts of an ensemble change, a request could so pass
through a new part and then an old one. Those parts are therefore first loaded under other names, as
*shadows*; the ensemble moves over to the shadows in one step; and it moves back once the parts have
been swapped under their own names.
"""

import secrets
from collections.abc import Callable
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, Protocol

from tritonup.errors import DeployError
from tritonup.model_config import model_config_pb2
from tritonup.progress import OnProgress
from tritonup.repository import pbtxt
from tritonup.repository.config import CONFIG
from tritonup.rollout.changes import Entry, Manifest
from tritonup.rollout.control import Control, NoVerdictError

_ON_SHADOWS = "on shadows"  # Stands for the key of an ensemble that is, and equals no real one.


class ModelStore(Protocol):
    """Triton's repository: a link for each model, to stored content."""

    def link(self, name: str, key: str) -> None:
        """Point `name` at that content, and touch it: Triton reloads only what is newer."""

    def unlink(self, name: str) -> None:
        """Remove the link, if it is there."""

    def config(self, key: str) -> str:
        """The text of that content's config; empty if it has none."""


class RolledBackError(DeployError):
    """The update failed, and the old release serves again."""


def swap(
    control: Control,
    shelf: ModelStore,
    old: Manifest,
    new: Manifest,
    *,
    prove: Callable[[], object],
    report: OnProgress,
) -> None:
    """Have a Triton that serves `old` serve `new`, and keep that only if `prove` returns.

    Raises `RolledBackError` after going back. After any other error, what serves is unknown, and
    the caller must restart Triton on `old`.
    """
    server = _Server(control, shelf, old, report)
    try:
        server.reach(new)
        prove()
    except NoVerdictError:
        raise
    except DeployError as error:
        report("Putting the previous release back")
        try:
            server.reach(old)
            server.drop_all_but(old)
        except DeployError as second:
            raise DeployError(f"{error}\nGoing back failed too. {second}") from None
        raise RolledBackError(f"{error}\nThe previous release serves again.") from None
    server.drop_all_but(new)


class _Server:
    """Keeps track of what Triton serves, so that it can go anywhere from halfway."""

    def __init__(
        self, control: Control, shelf: ModelStore, serving: Manifest, report: OnProgress
    ) -> None:
        self._control, self._shelf, self._report = control, shelf, report
        self._serving = dict(serving)
        self._linked = {name: entry.key for name, entry in serving.items()}

    def reach(self, goal: Manifest) -> None:
        order = _members_first(goal)
        stale = {name for name in goal if self._serving.get(name, goal[name]) != goal[name]}
        torn = [
            name
            for name in order
            if name in self._serving
            and len(stale & (_parts(name, goal) | _parts(name, self._serving))) > 1
        ]
        inside = {part for name in torn for part in _parts(name, goal) - {name}}
        # An added part can load under its own name, unless it calls one that is about to change.
        shadows = {
            name: f"next-{secrets.token_hex(3)}-{name}"
            for name in order
            if name in inside and stale & _parts(name, goal)
        }
        for name in order:
            if name in shadows:
                self._load(shadows[name], goal[name], shadows, f"Loading the new {name}")
            elif name in inside and name not in self._serving:
                self._load(name, goal[name])
        for name in reversed(torn):  # Outermost first, or it would call a new inner ensemble.
            self._load(name, goal[name], shadows, f"Switching {name} to its new models")
        for name in order:
            if self._serving.get(name) != goal[name]:
                self._load(name, goal[name])
            elif self._linked.get(name) != goal[name].key:  # A load that failed has moved its link.
                self._link(name, goal[name].key)

    def drop_all_but(self, goal: Manifest) -> None:
        known = {name: self._serving.get(name, Entry("")) for name in self._linked}
        for name in reversed(_members_first(known)):
            if name not in goal:
                self._control.unload(name)
                self._shelf.unlink(name)

    def _load(
        self, name: str, entry: Entry, shadows: dict[str, str] | None = None, doing: str = ""
    ) -> None:
        self._report(doing or f"Loading {name}")
        self._link(name, entry.key)
        config = self._renamed(name, entry, shadows) if shadows is not None else None
        self._control.load(name, config)
        if shadows is not None:
            entry = Entry(_ON_SHADOWS, tuple(shadows.get(part, part) for part in entry.members))
        self._serving[name] = entry

    def _link(self, name: str, key: str) -> None:
        self._linked[name] = key
        self._shelf.link(name, key)

    def _renamed(self, name: str, entry: Entry, shadows: dict[str, str]) -> Any:
        config = model_config_pb2.ModelConfig()
        pbtxt.parse(self._shelf.config(entry.key), config, Path(name, CONFIG))
        config.name = name
        for step in config.ensemble_scheduling.step:
            step.model_name = shadows.get(step.model_name, step.model_name)
        return config


def _members_first(manifest: Manifest) -> list[str]:
    graph = TopologicalSorter({name: entry.members for name, entry in manifest.items()})
    return [name for name in graph.static_order() if name in manifest]


def _parts(name: str, manifest: Manifest) -> set[str]:
    """The model, and all that it calls."""
    members = manifest[name].members if name in manifest else ()
    return {name}.union(*(_parts(member, manifest) for member in members))
