"""Keep a stack's monthly record in step with its droplets. `droplets.delete` settles by itself."""

from contextlib import suppress

from tritonup.guard.errors import GuardError, LedgerError
from tritonup.guard.ledger import HOUR, Ledger
from tritonup.guard.month_record import MonthRecord
from tritonup.guard.month_spend import MonthSpend, Rental
from tritonup.targets.digitalocean import droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi
from tritonup.targets.digitalocean.month_tags import TagStore, record_of

# DigitalOcean bills at least a minute, and some report five for a GPU.
MINIMUM_SECONDS = 300


def minimum_usd(hourly_usd: float) -> float:
    return hourly_usd * MINIMUM_SECONDS / HOUR


def reserve(api: DigitalOceanApi, ledger: Ledger, *, new_hourly_usd: float = 0) -> Ledger:
    """The ledger to put in the tags. `new_hourly_usd` is the price of a droplet to be created."""
    record, least = record_of(api, ledger), minimum_usd(new_hourly_usd)
    if not (record and ledger.allowance):
        return ledger
    return record.reserve(ledger, ledger.allowance.budget_usd, api.now(), minimum_usd=least)


def release(api: DigitalOceanApi, reserved: Ledger) -> None:
    if record := record_of(api, reserved):
        with suppress(GuardError):  # The hold then counts until `settle_missing`.
            record.release(reserved, api.now())


def write_limits(api: DigitalOceanApi, ledger: Ledger) -> None:
    """Put new limits on the deployment's droplets, and first reserve what they allow."""
    running = droplets.belonging_to(api, ledger.identity.deployment_id)
    ledger = reserve(api, ledger) if running else ledger
    for droplet in running:
        droplets.write(api, droplet, ledger)
    if running and not ledger.allowance:  # The setting may just have been removed.
        droplets.settle(api, running[-1], api.now())


def settle_missing(
    api: DigitalOceanApi, record: MonthRecord, *, store: bool = True, grace: float = 0
) -> MonthSpend:
    """Close the rentals whose droplets went without a report, and return the month.

    Where somebody else may be renting, `grace` spares those reserved in the last so many seconds.
    """
    running, now = droplets.find(api), api.now()

    def is_gone(rental: Rental) -> bool:
        if grace and any(now - hold.when < grace for hold in rental.open_holds):
            return False
        deployment_id, started = rental.key
        own = (one for one in running if one.identity.deployment_id == deployment_id)
        return not any(_started(one) in (started, None) for one in own)

    return record.settle_missing(now, is_gone, store=store)


def settle_deployment(api: DigitalOceanApi, deployment_id: str) -> None:
    """For a deployment that has no droplet left, in whichever record has it."""
    store = TagStore(api)
    with suppress(GuardError):  # The next `up` does the same.
        for name in {name for name, text in store.all() if f":{deployment_id}:" in text}:
            record = MonthRecord(store, name)
            record.settle_missing(api.now(), lambda rental: rental.key[0] == deployment_id)


def _started(droplet: droplets.Droplet) -> int | None:
    with suppress(LedgerError):
        return droplet.ledger.started if droplet.ledger else None
    return None
