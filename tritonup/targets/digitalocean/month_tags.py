"""Monthly records in a team's tags, as `tritonup:month:<name>:<text>`.

They are attached to nothing and have no deployment's id in front, so `destroy` leaves them.
"""

from tritonup.guard.ledger import Ledger
from tritonup.guard.month_record import MonthRecord
from tritonup.targets.digitalocean.api import DigitalOceanApi

PREFIX = "tritonup:month:"


class TagStore:
    """Needs the scopes tag:read and tag:create, and tag:delete only for `remove`."""

    def __init__(self, api: DigitalOceanApi) -> None:
        self._api = api

    def all(self) -> list[tuple[str, str]]:
        """The name and the text of each."""
        ours = (tag.lower() for tag in self._api.tags() if tag.lower().startswith(PREFIX))
        return [tag.removeprefix(PREFIX).partition(":")[::2] for tag in ours]

    def texts(self, name: str) -> list[str]:
        return [text for found, text in self.all() if found == name]

    def add(self, name: str, text: str) -> None:
        self._api.create_tag(f"{PREFIX}{name}:{text}")

    def remove(self, name: str, text: str) -> None:
        self._api.delete_tag(f"{PREFIX}{name}:{text}")


def record_of(api: DigitalOceanApi, ledger: Ledger) -> MonthRecord | None:
    """`None` for a deployment without `monthlyBudgetUsd`."""
    return MonthRecord(TagStore(api), ledger.allowance.month_id) if ledger.allowance else None
