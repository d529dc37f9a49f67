"""The shape that every target has, and what their components share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pulumi

from tritonup.app.release import app_props
from tritonup.errors import TritonupError
from tritonup.front.companion import Companion
from tritonup.guard.ledger import Identity
from tritonup.repository import Release
from tritonup.rollout.arguments import USUAL_CACHE_BYTES
from tritonup.rollout.asked import asked_options

if TYPE_CHECKING:
    from tritonup.settings import Settings


class Deployment(pulumi.ComponentResource):
    """Serves a release. Subclasses take `(name, *, settings, release, opts=None)`."""

    outputs: Mapping[str, pulumi.Input[Any]]
    """The stack's outputs, by their public names."""

    def __init__(self, name: str, opts: pulumi.ResourceOptions | None = None) -> None:
        # The class's name is in every URN below it, so renaming one replaces its resources.
        super().__init__(f"tritonup:index:{type(self).__name__}", name, None, opts)

    def publish(self, release: Release, outputs: Mapping[str, pulumi.Input[Any]]) -> None:
        """Finish the component. Take `release` in `outputs` from the resource that proved it."""
        proved = pulumi.Output.from_input(outputs["release"])
        models = proved.apply(lambda _: list(release.selected))
        if release.app:  # Only the running script knows their names.
            engines: pulumi.Output[Any] = pulumi.Output.from_input(outputs["engines"])
            models = engines.apply(lambda names: sorted(names or ()))
        self.outputs = {"models": models, **outputs}
        self.register_outputs(dict(self.outputs))


def release_props(settings: Settings, release: Release) -> dict[str, Any]:
    """The inputs from which a provider can `rebuild` the release."""
    found_by = {"repository": str(settings.model_repository), "models": list(release.selected)}
    # Only where they are used, so that other stacks' inputs stay as they were stored.
    chosen = {
        "skipProof": sorted(settings.skip_proof),
        "cacheBytes": release.cache_bytes != USUAL_CACHE_BYTES and release.cache_bytes,
        "askedOptions": list(asked_options(release)),
    }
    used = {key: value for key, value in chosen.items() if value}
    return {**found_by, "release": release.id, **app_props(settings), **used}


def front_of(settings: Settings, release: Release) -> Companion | None:
    """The stack's OpenAI front, without the aliases that lead to no model of the release."""
    if not (front := settings.front()):
        return None
    served = {model.name for model in release.models}
    return replace(front, aliases={a: name for a, name in front.aliases.items() if name in served})


def identity_of(deployment_id: str) -> Identity:
    return Identity(deployment_id, pulumi.get_project(), pulumi.get_stack())


@contextmanager
def run_errors() -> Iterator[None]:
    """Have Pulumi show a `TritonupError` of the program, or of an `apply`, with no traceback."""
    try:
        yield
    except TritonupError as error:
        raise pulumi.RunError(str(error)) from None
