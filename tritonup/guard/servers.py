"""What every cloud offers to `cost`, `extend`, `reap` and `alerts`: accounts and their servers."""

import time
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tritonup.errors import TritonupError
from tritonup.guard.errors import GuardError, LedgerError
from tritonup.guard.health import NOT_CHECKED, GuardHealth
from tritonup.guard.leases import Leases
from tritonup.guard.ledger import Identity, Ledger
from tritonup.guard.month_record import MonthStore
from tritonup.guard.policy import Verdict
from tritonup.state import RecordedDeployment

if TYPE_CHECKING:  # It imports this module.
    from tritonup.stack.guarded import GuardedStack

ALL_REGIONS = "all"


@dataclass(frozen=True)
class Observation:
    """A server as it is now. `blind_spots` says which of its limits could not be judged."""

    status: str
    stored: Ledger
    ledger: Ledger
    """`stored`, metered at what the cloud shows."""
    verdict: Verdict
    blind_spots: list[str]


@dataclass(frozen=True)
class Work:
    """What a server has answered. `None` is unknown."""

    requests: int | None = None
    rows: int | None = None
    """A request may hold a batch of many."""
    tokens: int | None = None


class RentedServer(ABC):
    """Something that bills by the hour and has a deployment's tags."""

    identity: Identity
    id: str
    name: str
    """As in "droplet 123"."""
    started: float
    has_watchdog = True
    """Whether its guard runs on it. Then only it sees its idleness, and it cannot see the bill."""
    minimum_seconds = 0
    """The least for which a server is taken to be billed."""

    @property
    def is_off(self) -> bool:
        """Whether it bills while it is powered off, and so without its watchdog."""
        return False

    @property
    def is_ready(self) -> bool:
        """Whether `up` has finished with it, as far as the cloud shows that."""
        return True

    def now(self) -> float:
        """The cloud's time, by which its limits are judged. This computer's may be wrong."""
        return time.time()

    @abstractmethod
    def observe(self, now: float) -> Observation | None:
        """Read the tags again and apply the policy. `None` means confirmed gone."""

    def record(self, seen: Observation) -> None:  # noqa: B027
        """Store a change of rate that was just observed, if a reader could not derive it."""

    @abstractmethod
    def write(self, ledger: Ledger) -> None:
        """Store new limits, which also calls off a teardown that is only waiting.

        For a ledger with an allowance it first reserves, and may raise `MonthUsedError`.
        """

    @abstractmethod
    def delete(self, cause: str, timeout: float) -> None:
        """Return once the cloud confirms that it is gone, and settle its monthly record."""

    def leases(self) -> Leases:
        """Those in its tags when it was listed or last observed, expired ones too."""
        return {}

    def renew_lease(self, job: str) -> bool:
        """Take or renew the job's lease, and clear expired ones. False means that it is gone."""
        raise GuardError(f"The {self.name} cannot be leased to a job.")

    def drop_lease(self, job: str) -> None:  # noqa: B027
        """It succeeds if the lease or the server is gone."""

    def check_guard(self, stack: "GuardedStack | None") -> GuardHealth:
        """Never raises. `stack` is the one that holds it, if that is at hand."""
        from tritonup.ops.running import Running  # It imports this module.

        with suppress(TritonupError):
            if stack and stack.holds(self.identity):
                return Running.of(stack.stack).watchdog_health(self.now)
        return GuardHealth(NOT_CHECKED, "Run this in the project whose stack deployed it.")

    def requests_answered(self, stack: "GuardedStack") -> int | None:
        """With a watchdog, this is Triton's own count since it last started."""
        from tritonup.guard import inferences  # Its HTTP client is slow to import.

        return inferences.answered(stack.stack.outputs()) if stack.holds(self.identity) else None

    def work_done(self, stack: "GuardedStack") -> Work:
        from tritonup.guard import inferences

        if self.has_watchdog and stack.holds(self.identity):
            return inferences.work(stack.stack.outputs())
        return Work(self.requests_answered(stack))


@dataclass(frozen=True)
class PastServer:
    """What the cloud still knows of a deleted server. Without `cause`, `pulumi up` deleted it."""

    spent_usd: float
    id: str = ""
    name: str = ""
    cause: str | None = None
    when: int = 0


class CloudAccount(ABC):
    """One place in which to look for servers. Failures raise `GuardError`."""

    owner: str
    """Whose it is, such as "the token's team". `region` follows it in messages."""
    region = ""

    @classmethod
    @abstractmethod
    def find(
        cls, stack: "GuardedStack | None", regions: Sequence[str], patience: float
    ) -> Mapping[Hashable, "CloudAccount"]:
        """Those that the stack's or the environment's credentials reach, each under a key."""

    @abstractmethod
    def servers(self) -> list[RentedServer]:
        """Every deployment's, by their tags alone, and oldest first."""

    @abstractmethod
    def look_again(self, recorded: RecordedDeployment) -> list[RentedServer] | None:
        """The servers of a deployment that the listing did not show. An empty list proves it gone.

        `None` says that it is in another region. Raises `ElsewhereError` in another account.
        """

    def now(self) -> float:
        """The cloud's time, once it has answered any call."""
        return time.time()

    def month_store(self) -> MonthStore | None:
        """Where its stacks keep their monthly records."""
        return None

    def halt_wakes(self, deployment_id: str, raised: float) -> bool:
        """Stop the front door of the deployment from waking. False if it had none at that time."""
        return False

    def lease_taken(self, job: str, deployment_id: str) -> float | None:
        """When the job last took a lease, if that shows even before its server is listed."""
        return None

    def past_server(self, deployment_id: str) -> PastServer | None:
        return None

    def self_deleted(self) -> list[tuple[Identity, PastServer]]:
        return []

    @classmethod
    def check_guard(cls, stack: "GuardedStack", server_id: str) -> GuardHealth | None:
        """With the guard's own credentials, for a user who has none at hand."""
        return None


def required(ledger: Ledger | None) -> Ledger:
    if ledger is None:
        raise LedgerError("Its tags hold no limits. `pulumi up` writes them again.")
    return ledger
