"""What the keeper tells the waiting room. It imports little, since the door has 1 GB."""

from dataclasses import dataclass, field

from tritonup.wake import terms
from tritonup.wake.state import Pause, Phase

GRPC_SERVICE = "/inference.GRPCInferenceService"
TEMPLATE_QUERY = "?include=chat_template"


@dataclass(frozen=True)
class Notice:
    phase: Phase = Phase.ASLEEP
    pause: Pause | None = None
    hold_seconds: float = terms.HOLD_SECONDS


@dataclass(frozen=True)
class Answers:
    """What the release said about itself in its proof."""

    http: dict[str, str] = field(default_factory=dict)
    """JSON, by the decoded path. A model's has no version in it."""
    grpc: dict[str, str] = field(default_factory=dict)
    """Base64, by the method and the model, with a space between."""

    def has_model(self, name: str) -> bool:
        return f"/v2/models/{name}" in self.http
