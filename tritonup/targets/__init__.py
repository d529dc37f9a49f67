"""The table of targets, and what each one declares. All other shared code asks this table.

It keeps to the standard library, like each target's `__init__.py`: `make up` imports them before
anything is installed. So a target names its parts as `module:name`, for `pkgutil.resolve_name`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from importlib import import_module
from typing import Any

from tritonup.errors import UnsupportedError
from tritonup.state import RecordedDeployment, StackState

_TABLE = (
    "local",
    "digitalocean",
    "ssh",
    "sagemaker",
    "kubernetes",
)

Outputs = Mapping[str, Any]


class Feature(Enum):
    """What a target has, unless it says why not."""

    APP = auto()
    GATEWAY = auto()
    GUARD = auto()
    MONITOR = auto()
    OPENAI = auto()
    TUNE = auto()
    TUNNEL = auto()


@dataclass(frozen=True, kw_only=True)
class Cloud:
    """Where a target rents its servers."""

    name: str
    """As `reap --cloud` takes it."""
    title: str
    noun: str
    """What it calls a server."""
    credentials: str
    """What the user must set to reach it."""
    hours_a_month: int
    server_output: str
    """The output that has the server's id."""
    recorded: Callable[[StackState], Iterable[RecordedDeployment]]
    """From the resources, since a failed first `up` leaves no outputs."""
    account: str
    """A `CloudAccount`."""
    machines: str = ""
    """A function that gives its `Catalogue`, offline."""
    watchdog: tuple[str, ...] = ()
    """The modules of the target's folder that go onto a host that deletes itself."""
    rentals: str = ""
    """A `Rentals`, if its stacks can have a front door."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """A place where Triton can run."""

    name: str
    recognises: Callable[[Outputs], bool]
    """Whether these are the outputs of one of its stacks, whose file may have changed since."""
    lacks: Mapping[Feature, str]
    """The reason and the way around it, in whole sentences."""
    cloud: Cloud | None
    """`None` rents nothing."""
    settings: str
    """A `Settings`."""
    profile: str
    """A function that fills in a `ServerProfile`."""
    component: str
    """An `infra.deployment.Deployment`."""
    running: str
    """A `Running`."""
    doctor: str
    """A function that adds its checks to a `Checkup`."""
    client: str = "tritonup.client:connect_directly"
    """A function that makes a `Client` from the outputs."""
    trial: str = ""
    """A `TryOut`, for the one target on which `check --run` tries the models."""

    def require(self, feature: Feature) -> None:
        if feature in self.lacks:
            raise UnsupportedError(self.lacks[feature])


TARGETS: Mapping[str, Target] = {
    name: import_module(f"{__name__}.{name}").TARGET for name in _TABLE
}
CLOUDS = {target.cloud.name: target.cloud for target in TARGETS.values() if target.cloud}


def target_of(outputs: Outputs) -> Target | None:
    """Of two that recognise them, as a rented host and a plain one do, the one that bills."""
    found = (target for target in TARGETS.values() if target.recognises(outputs))
    return min(found, key=lambda target: target.cloud is None, default=None)


def recorded_in(state: StackState) -> list[RecordedDeployment]:
    """The rented deployments. There are two while a change of target has not finished."""
    found = {one.deployment_id: one for cloud in CLOUDS.values() for one in cloud.recorded(state)}
    outputs, target = state.outputs, target_of(state.outputs)
    if not found and target and target.cloud and (last := outputs.get("deploymentId")):
        servers = (str(outputs[target.cloud.server_output]),)
        return [RecordedDeployment(last, target.cloud.name, servers, region=outputs.get("region"))]
    return list(found.values())
