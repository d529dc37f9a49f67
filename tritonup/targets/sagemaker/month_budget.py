"""`monthlyBudgetUsd` as `pulumi up` and `pulumi destroy` apply it to a deployment."""

from collections.abc import Callable
from dataclasses import replace

from tritonup.guard import month_record
from tritonup.guard.errors import GuardError
from tritonup.guard.ledger import HOUR, Ledger
from tritonup.guard.month_entries import rental_of
from tritonup.guard.month_record import MonthRecord
from tritonup.guard.month_spend import MonthSpend, Rental
from tritonup.targets.sagemaker.guard.endpoints import SageMakerApi
from tritonup.targets.sagemaker.guard.month_store import ParameterStore

Share = Callable[[Ledger, float], Ledger]
"""Gives a ledger its allowance, which must cover the dollars that nothing could stop."""

# Another deployment's endpoint follows its hold within this time, if it comes at all.
_APPEARS_SECONDS = 600


class MonthBudget:
    """`aws` is for the deployment's region, and `home` is the record's."""

    def __init__(
        self, aws: SageMakerApi, deployment_id: str, month_id: str, home: str | None, usd: float
    ) -> None:
        self._aws, self._deployment_id, self._usd = aws, deployment_id, usd
        self._store = ParameterStore(aws, home)
        self.home = self._store.region
        self._record = MonthRecord(self._store, month_id)
        self._regions = f"{month_id}-regions"  # Those in which the stack has ever rented.

    def foreseen(self, staying: Ledger | None, now: float) -> Share:
        """For a preview. `staying` is the deployment's ledger, if one goes on."""
        spend = self.close_missing(staying, now, store=False)

        def share(ledger: Ledger, unstoppable_usd: float) -> Ledger:
            allowed = self._record.allow(ledger, self._usd, spend)
            month_record.require_room(allowed, now, unstoppable_usd)
            return allowed

        return share

    def reserving(self, staying: Ledger | None, now: float) -> Share:
        """As `foreseen`, but the share is held from then on."""
        self.close_missing(staying, now)
        self._record.prune(now)
        self._store.add(self._regions, self._aws.region)

        def share(ledger: Ledger, unstoppable_usd: float) -> Ledger:
            held = _through_an_hour(ledger, now) if unstoppable_usd else ledger
            reserved = self._record.reserve(held, self._usd, now, room_usd=unstoppable_usd)
            return replace(reserved, limits=ledger.limits)

        return share

    def close_missing(
        self, staying: Ledger | None, now: float, *, store: bool = True
    ) -> MonthSpend:
        """Settle the endpoints that went without a report. Only the stack's lock makes it safe."""

        def is_gone(rental: Rental) -> bool:
            deployment_id = rental.key[0]
            if deployment_id == self._deployment_id:
                return staying is None or rental.key != rental_of(staying)
            settled = all(now - hold.when > _APPEARS_SECONDS for hold in rental.open_holds)
            return settled and self._has_no_endpoint(deployment_id)

        return self._record.settle_missing(now, is_gone, store=store)

    def _has_no_endpoint(self, deployment_id: str) -> bool:
        """A deployment that the state has lost may still run, in any of the stack's regions."""
        try:
            regions = {self._aws.region, *self._store.texts(self._regions)}
            names = (name for one in regions for name in self._aws.in_region(one).names())
            return not any(deployment_id in name for name in names)
        except GuardError:
            return False


def _through_an_hour(ledger: Ledger, now: float) -> Ledger:
    """No ttl ends an endpoint during a create or an update, so the hold must outlast those."""
    if ledger.deadline is None or ledger.deadline >= now + HOUR:
        return ledger
    limits = replace(ledger.limits, ttl=int(now) + HOUR - ledger.started)
    return ledger.succeeded_by(replace(ledger, limits=limits))
