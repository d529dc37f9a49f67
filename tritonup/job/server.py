"""A job's hold on the server of its stack, whether or not that is rented."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from tritonup.job.roster import Roster
from tritonup.progress import OnProgress
from tritonup.stack import Stack
from tritonup.targets import Outputs


class Standing(Enum):
    """What a job finds on its stack."""

    NO_SERVER = auto()
    SERVING = auto()
    """A server that `pulumi up` made. No job deploys to it or deletes it."""
    SHARED = auto()
    """The server of another job that still runs."""
    ABANDONED = auto()
    """The server of a job that died."""


class Fate(StrEnum):
    """What became of the server. The values are in `run --json`."""

    NONE = "none"
    DELETED = "deleted"
    GONE = "ended by the guard"
    """The cost guard deleted it."""
    SHARED = "left to another job"
    SERVING = "left serving"
    NOT_DELETED = "not deleted"


@dataclass(frozen=True)
class Departure:
    """`sentence` tells the user the `fate`, and `cause` is the guard's if that ended the server."""

    fate: Fate
    sentence: str = ""
    usd: float | None = None
    """What the server cost while the job had it, if it has a price."""
    cause: str | None = None
    minimum_seconds: float = 0
    """The least for which such a server is billed."""


class JobServer(ABC):
    """`join` until the stack serves, ask `is_lost` in the work, and `leave` whatever happened."""

    def __init__(self, stack: Stack, roster: Roster, report: OnProgress) -> None:
        self.stack, self.roster, self.report = stack, roster, report

    @abstractmethod
    def look(self) -> Standing:
        """Changes nothing."""

    @abstractmethod
    def join(self) -> Standing:
        """Look, and take a share of any server that is or will be the jobs'."""

    @abstractmethod
    def leave(self) -> Departure:
        """Delete the server, if it is the jobs' and this is the last."""

    @abstractmethod
    def not_deleted(self, cause: str) -> str:
        """What to tell the user when `leave` has failed."""

    def deploy_variables(self) -> dict[str, str]:
        """What `pulumi up` needs in its environment."""
        return {}

    def deployed(self, outputs: Outputs) -> None:  # noqa: B027
        """The job's `pulumi up` has succeeded."""

    def abandoned_before(self) -> float:
        """A Pulumi lock from before this time is that of a job which has died since."""
        return 0

    def leads_to_it(self, outputs: Outputs) -> bool:
        """Whether the outputs are of the server that was joined, and not of a former one."""
        return True

    def close_month(self, rows: int, tokens: int) -> tuple[float, float] | None:
        """Add the work to the stack's monthly record. Returns the month's spend and budget."""
        return None

    def is_lost(self, *, deploying: bool = False) -> bool:
        """Whether the server is known to be gone. It is cheap to ask."""
        return False

    def lost_to_a_job(self) -> bool:
        """Whether the last job before this one, or its lease, ended it just as this one joined."""
        return False
