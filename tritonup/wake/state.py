"""What a front door remembers, across its restarts and upgrades. New fields need defaults."""

from dataclasses import dataclass, field
from enum import StrEnum

from tritonup.guard import words


class Phase(StrEnum):
    ASLEEP = "asleep"
    WAKING = "waking"
    AWAKE = "awake"


@dataclass(frozen=True)
class Gpu:
    """A rented server."""

    id: str
    name: str
    address: str
    """On the private network."""
    public_address: str
    host_key: str = ""
    """Known once its guard is armed."""


@dataclass(frozen=True)
class Pause:
    """Why no request wakes the GPU, until a time or, without one, until `tritonup wake`."""

    code: str
    reason: str
    """For callers, so it has no detail of the deployment."""
    until: float | None = None

    def __str__(self) -> str:
        if self.until is None:
            return f"{self.reason} It stays asleep until its owner runs `tritonup wake`."
        return f"{self.reason} It can wake again at {words.moment(self.until)}."


# The codes of a pause, which callers see in OpenAI's `error.code`.
MONTH_USED = "monthly_budget_used"
LIMIT_REACHED = "wake_limit_reached"
HALTED = "wakes_halted"
FAILING = "wake_failed"
NO_GPU = "no_gpu_available"


@dataclass
class DoorState:
    phase: Phase = Phase.ASLEEP
    since: float = 0
    release: str = ""
    """The version that has passed its proof, and that every wake serves."""
    gpu: Gpu | None = None
    last_used: float = 0
    idle_ends: float = 0
    """When the GPU goes, if no request comes."""
    pause: Pause | None = None
    failures: int = 0
    """Paid wakes in a row that did not end in the ordinary way."""
    last_error: str = ""
    last_end: str = ""
    """Why the GPU last went."""
    allowed_at: float = 0
    """When `tritonup wake` last overruled the alerts so far."""
    hours_skipped_until: float = 0
    terms_seen: str = ""
    told: dict[str, str] = field(default_factory=dict)
    """By topic, what `notifyUrl` has last been told."""
    steps: list[tuple[int, str]] = field(default_factory=list)
    """The last lines of progress, numbered."""
    answers: dict[str, str] = field(default_factory=dict)
    """By the id of an order: nothing if it is done, or else the error."""
