"""What `tritonup status` says of a deployment, on any target. The fields are its JSON."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Self

from pydantic.alias_generators import to_camel

from tritonup.guard import words
from tritonup.guard.servers import Observation
from tritonup.ops.certificate import CertificateStatus
from tritonup.ops.figures import Gpu, Traffic


class Health(StrEnum):
    READY = "ready"
    DEGRADED = "degraded"
    """It answers, but a model or a pod is not ready."""
    ASLEEP = "asleep"
    """A front door answers, and has no GPU until a request wants one."""
    WAKING = "waking"
    DOWN = "down"
    UNREACHABLE = "unreachable"
    GONE = "gone"
    NOT_DEPLOYED = "not deployed"


@dataclass(frozen=True)
class ModelStatus:
    name: str
    engine: str | None
    ready: bool | None = None
    versions: tuple[str, ...] = ()
    traffic: Traffic = field(default_factory=Traffic)


@dataclass(frozen=True)
class Pod:
    """`state` is words that follow the name."""

    name: str
    ready: bool
    state: str
    release: str | None
    node: str | None
    restarts: int


@dataclass(frozen=True)
class Spend:
    """`ends_at` is when the limit `cause` ends the deployment, if nothing changes."""

    spent_usd: float
    hourly_usd: float
    budget_usd: float | None
    ends_at: str | None
    seconds_left: int | None
    cause: str | None

    @classmethod
    def at(
        cls,
        now: float,
        *,
        spent: float,
        hourly: float,
        budget: float | None,
        ends: float | None,
        cause: str | None,
    ) -> Self:
        left = None if ends is None else max(0, int(ends - now))
        return cls(round(spent, 4), hourly, budget, words.iso(ends), left, cause)

    @classmethod
    def observed(cls, seen: Observation, now: float) -> Self:
        return cls.at(
            now,
            spent=seen.verdict.spent_usd,
            hourly=seen.ledger.meter.hourly_usd,
            budget=seen.ledger.limits.budget_usd,
            ends=seen.verdict.ends,
            cause=seen.verdict.cause,
        )


@dataclass(frozen=True)
class DoorReport:
    """How a front door stands. `phase` is asleep, waking or awake."""

    phase: str
    since: str | None
    server: str | None
    step: str | None
    """What a wake is doing."""
    idle_seconds: int | None
    last_end: str | None
    """Why the GPU last went."""
    problems: list[str]

    def as_json(self) -> dict[str, Any]:
        return {to_camel(name): value for name, value in asdict(self).items()}

    def __str__(self) -> str:
        since = (self.since or "").replace("T", " ")[:16]
        if self.step:
            detail = f": {self.step.rstrip('.')}"
        elif self.idle_seconds is not None:
            detail = f" on {self.server}, and was last used {words.span(self.idle_seconds)} ago"
        else:
            detail = f", because of {self.last_end}" if self.last_end and not self.server else ""
        return "\n".join(
            [f"The GPU has been {self.phase} since {since} UTC{detail}.", *self.problems]
        )


@dataclass
class DeploymentStatus:
    stack: str
    target: str
    health: Health
    release: str | None = None
    address: str | None = None
    window_seconds: float | None = None
    models: list[ModelStatus] = field(default_factory=list)
    endpoint: Traffic | None = None
    """SageMaker's figures, which are not by model."""
    gpus: list[Gpu] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)
    spend: Spend | None = None
    notes: list[str] = field(default_factory=list)
    guard: str | None = None
    """Of a rented server: one of the states in `tritonup.guard.health`."""
    openai_base_url: str | None = None
    openai_models: list[str] | None = None
    """The names that the OpenAI front takes, if it answers."""
    certificate: CertificateStatus | None = None
    """Of a gateway that is to have a public one."""
    door: DoorReport | None = None

    def as_json(self) -> dict[str, Any]:
        return asdict(self, dict_factory=lambda pairs: {to_camel(k): v for k, v in pairs})
