"""What `pulumi up` tells a front door, apart from the release. Doors store it as JSON."""

from dataclasses import dataclass, field, replace

from tritonup.guard.ledger import Identity, Limits

HOLD_SECONDS = 540
"""How long a request is held by default. OpenAI's SDK waits for 600."""
MOST_HELD = 256
IDLE_SECONDS = 600
"""Without `idleTimeout`."""
IDLE_MARGIN_SECONDS = 900
"""How much longer the GPU's own guard waits. It then warns and acts only if the door fails."""


@dataclass(frozen=True)
class Terms:
    target: str
    identity: Identity
    limits: Limits
    """For each wake. The idle timeout is the door's own."""
    monthly_budget_usd: float
    hours: str = ""
    hold_seconds: float = HOLD_SECONDS
    hung_seconds: float = 600
    """How long a GPU that has served may give no answer."""
    api_url: str = ""
    guard_token: str = field(default="", repr=False)
    notify_url: str | None = field(default=None, repr=False)
    cloud: str = field(default="", repr=False)
    """For the target's `Rentals`. It holds the token that can rent."""

    @property
    def idle_seconds(self) -> int:
        return self.limits.idle_timeout or IDLE_SECONDS

    @property
    def gpu_limits(self) -> Limits:
        """Those in the GPU server's own tags."""
        return replace(self.limits, idle_timeout=self.idle_seconds + IDLE_MARGIN_SECONDS)
