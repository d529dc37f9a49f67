"""`monthlyBudgetUsd` as the program finds it. The providers reserve what is planned here."""

from dataclasses import dataclass

import pulumi

from infra.month import month_record
from tritonup.guard import month_entries
from tritonup.guard.errors import CredentialsError, GuardError
from tritonup.guard.ledger import Ledger
from tritonup.guard.month_record import MonthRecord
from tritonup.guard.month_spend import MonthSpend
from tritonup.settings.guard import GuardSettings
from tritonup.targets.digitalocean import droplets, month
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError, ScopeError
from tritonup.targets.digitalocean.month_tags import TagStore


@dataclass(frozen=True)
class Month:
    """Without the setting it has no record, and changes nothing."""

    record: MonthRecord | None = None
    spend: MonthSpend | None = None
    budget_usd: float = 0

    @property
    def id(self) -> str | None:
        return self.record.id if self.record else None

    def allow(self, ledger: Ledger) -> Ledger:
        if self.record and self.spend:
            return self.record.allow(ledger, self.budget_usd, self.spend)
        return ledger

    def lacks(self, ledger: Ledger) -> bool:
        """Whether the record holds nothing for a running droplet, as after a deletion by hand."""
        if not self.spend:
            return False
        rental = self.spend.rentals.get(month_entries.rental_of(ledger))
        return not (rental and rental.open_holds)


def require_scopes(api: DigitalOceanApi) -> None:
    lacking = [] if droplets.may_create_tags(api) else ["tag:create"]
    try:
        api.call("GET", "/v2/tags?per_page=1")
    except ScopeError:
        lacking.append("tag:read")
    if lacking:
        raise GuardError(
            f"The DigitalOcean token lacks {' and '.join(lacking)}, which `monthlyBudgetUsd` needs "
            "for its record. Make one with the scopes that `tritonup docs digitalocean` lists."
        )


def of_stack(api: DigitalOceanApi, settings: GuardSettings) -> Month:
    if settings.monthly_budget_usd is None:
        return Month()
    record, for_real = month_record(TagStore(api)), not pulumi.runtime.is_dry_run()
    spend = month.settle_missing(api, record, store=for_real)
    if for_real and spend.outdated():
        record.prune(api.now())
    return Month(record, spend, settings.monthly_budget_usd)


def of_first_preview(api: DigitalOceanApi, settings: GuardSettings) -> Month:
    """It rents nothing, so it goes on while the API is away."""
    try:
        return of_stack(api, settings)
    except DigitalOceanError as error:
        if isinstance(error, CredentialsError):
            raise
        pulumi.log.warn(f"This preview does not count what the month has cost so far. {error}")
        unread = MonthRecord(TagStore(api), "0")
        return Month(unread, MonthSpend((), api.now()), settings.monthly_budget_usd or 0)
