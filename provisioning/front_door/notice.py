"""What the keeper tells the waiting room."""

from dataclasses import dataclass

from tritonup.wake import terms
from tritonup.wake.state import Pause, Phase


@dataclass(frozen=True)
class Notice:
    phase: Phase = Phase.ASLEEP
    pause: Pause | None = None
    hold_seconds: float = terms.HOLD_SECONDS
