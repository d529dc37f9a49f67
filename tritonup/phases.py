"""Where the time of a deployment went. A server's resource keeps this in the stack's state."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tritonup.state import StackState

if TYPE_CHECKING:
    from tritonup.stack import Stack

OUTPUT = "phases"
"""The resource's output. It is none of the stack's, and no input, so it never shows as a change."""


@dataclass(frozen=True)
class Phase:
    """A part of a deployment, in Unix time. Several may run at once."""

    name: str
    start: float
    end: float

    @property
    def seconds(self) -> float:
        """How long it took."""
        return self.end - self.start


def to_rows(phases: Iterable[Phase]) -> list[list[Any]]:
    """The value of `OUTPUT`."""
    return [[phase.name, round(phase.start, 2), round(phase.end, 2)] for phase in phases]


def phases_of(stack: "Stack") -> list[Phase]:
    """Those of the last `up` that changed the server, by their start. Not every target has any."""
    state = StackState(stack.pulumi("stack", "export", doing="read the stack's state"))
    outputs = (resource.get("outputs") or {} for resource in state.resources)
    found = [Phase(*row) for output in outputs for row in output.get(OUTPUT) or ()]
    return sorted(found, key=lambda phase: phase.start)
