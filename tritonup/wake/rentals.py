"""What a front door needs of its cloud. The table's `Cloud.rentals` names one for each."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Protocol

from tritonup.errors import DeployError
from tritonup.guard.policy import Verdict
from tritonup.progress import OnProgress
from tritonup.targets import TARGETS
from tritonup.wake.state import Gpu
from tritonup.wake.terms import Terms


class MonthUsedError(DeployError):
    """The month's budget has no room for another wake."""


class NotRentedError(DeployError):
    """The cloud gave no server, so the attempt cost nothing."""


class KeptServingError(DeployError):
    """An update has failed, and the server has gone back to what it served before, if anything."""


@dataclass(frozen=True)
class Sighting:
    """One of the deployment's servers, as the cloud shows it now."""

    id: str
    name: str
    verdict: Verdict
    """By every limit but idleness."""
    is_off: bool = False
    suits: bool = True
    """Whether the present terms could have rented it."""


class Rentals(Protocol):
    """Made from `Terms`. Failures raise a `TritonupError`."""

    def servers(self, expected: str | None = None) -> list[Sighting]:
        """The `expected` one is left out only if the cloud itself says that it is gone."""

    def rent(self, user_data: str, report: OnProgress) -> Gpu:
        """Reserve its share of the month, and return it once it is active."""

    def delete(self, server_id: str, cause: str) -> None:
        """Return once it is gone, and the month has the rest of its share back."""

    def keep_books(self) -> None:
        """Charge this month for the door itself, and settle the servers that are gone."""

    def halted_since(self, allowed_at: float) -> bool:
        """Whether an alert has asked for wakes to stop since then."""

    def cache_device(self) -> str:
        """Where a rented server finds the disk that outlives it, if there is one."""


def rentals_for(terms: Terms) -> Rentals:
    cloud = TARGETS[terms.target].cloud
    assert cloud and cloud.rentals
    rentals: Rentals = resolve_name(cloud.rentals)(terms)
    return rentals
