"""The shape that every target has."""

from collections.abc import Mapping
from typing import Any

import pulumi

from tritonup.repository import Release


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
