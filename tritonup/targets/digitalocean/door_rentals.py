"""The GPU droplets of a front door, which has only `wakeToken` to rent and delete them."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tritonup.errors import DeployError, TritonupError
from tritonup.guard import errors, plan, policy
from tritonup.guard.ledger import Ledger
from tritonup.guard.month_entries import HOLD, VOID
from tritonup.guard.month_record import MonthRecord
from tritonup.guard.policy import Verdict
from tritonup.progress import OnProgress
from tritonup.retry import attempts
from tritonup.targets.digitalocean import doors, droplet_tags, droplets, month, renting
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError
from tritonup.targets.digitalocean.creating import DropletOrder, NoStockError, QuotaError
from tritonup.targets.digitalocean.droplets import Droplet
from tritonup.targets.digitalocean.month_tags import TagStore
from tritonup.targets.digitalocean.offer import find_offers
from tritonup.targets.digitalocean.plan import DROPLET_MARGIN_SECONDS
from tritonup.wake.rentals import MonthUsedError, NotRentedError, Sighting
from tritonup.wake.state import Gpu
from tritonup.wake.terms import Terms

CHARGE = "door"
"""The name of the month's fixed charge."""
_LOOK_PATIENCE_SECONDS = 5
_DETACH_SECONDS = 120
RENTING_SECONDS = 600
"""For this long a hold without a droplet may be one that the door is just renting."""


@dataclass(frozen=True)
class DoorCloud:
    """`Terms.cloud`, as JSON."""

    wake_token: str = field(repr=False)
    name: str
    sizes: list[str]
    region: str
    most_hourly_usd: float | None
    key_fingerprint: str
    vpc: str
    month_id: str
    fixed_usd: float
    """What the door and its volume cost in a whole month."""
    volume: str = ""
    volume_name: str = ""


class WokenDroplets:
    def __init__(self, terms: Terms) -> None:
        self._terms, self._id = terms, terms.identity.deployment_id
        given = json.loads(terms.cloud)  # A newer tritonup may have added to it.
        self._cloud = DoorCloud(**{k: given[k] for k in given.keys() & DoorCloud.__annotations__})
        token = self._cloud.wake_token
        self._api = DigitalOceanApi(token, terms.api_url)
        self._quick = DigitalOceanApi(token, terms.api_url, patience=_LOOK_PATIENCE_SECONDS)

    def servers(self, expected: str | None = None) -> list[Sighting]:
        api = self._quick
        listed = {str(one["id"]): one for one in api.droplets()}
        if expected and expected not in listed and (content := api.droplet(int(expected))):
            listed[expected] = content
        found = []
        for number, content in listed.items():
            if droplet := Droplet.from_api(content, self._id):
                volumes = content.get("volume_ids") or [""]
                suits = droplet.size in self._cloud.sizes and volumes == [self._cloud.volume]
                verdict, off = self._verdict(droplet), droplet.status == "off"
                found.append(Sighting(number, f"droplet {number}", verdict, off, suits))
            elif number == expected:  # Without its tags it has neither limits nor a firewall.
                found.append(Sighting(number, f"droplet {number}", _at_once(api.now())))
        return found

    def rent(self, user_data: str, report: OnProgress) -> Gpu:
        try:
            order = self._order(user_data)
        except errors.MonthUsedError as error:
            raise MonthUsedError(str(error)) from None
        except TritonupError as error:
            raise NotRentedError(str(error)) from None
        try:
            droplet = renting.rent(self._api, order, report)
        except errors.MonthUsedError as error:
            raise MonthUsedError(str(error)) from None
        except (NoStockError, QuotaError) as error:
            raise NotRentedError(str(error)) from None
        if not droplet.private_address:
            raise DeployError(f"Droplet {droplet.id} has no address in the front door's VPC.")
        name = f"droplet {droplet.id}"
        return Gpu(str(droplet.id), name, droplet.private_address, droplet.public_address)

    def delete(self, server_id: str, cause: str) -> None:
        droplets.delete(self._quick, int(server_id), self._id, vouched=True)
        with suppress(errors.GuardError):  # `keep_books` does it too.
            month.settle_missing(self._quick, self._record(self._quick))

    def keep_books(self) -> None:
        api, record = self._quick, self._record(self._quick)
        spend = month.settle_missing(api, record, grace=RENTING_SECONDS)
        if spend.charges.get(CHARGE, -1) < self._cloud.fixed_usd:
            record.charge(CHARGE, self._cloud.fixed_usd, api.now())
        if spend.outdated():
            record.prune(api.now())
        # Each attempt that found no stock leaves such a pair. A hold alone would count again.
        void = {(one.rental, one.revision) for one in spend.entries if one.kind == VOID}
        for kind in (HOLD, VOID):
            for entry in spend.entries:
                if entry.kind == kind and (entry.rental, entry.revision) in void:
                    TagStore(api).remove(record.id, str(entry))
        if not any(rental.open_holds for rental in spend.rentals.values()):
            # Each wake leaves its ledger's tag behind, and every listing would grow with them.
            own = droplet_tags.deployment_tag(self._id)
            stale = [tag for tag in api.tags() if tag.startswith((f"{own}:v1:", f"{own}:ended:"))]
            for tag in stale if not droplets.belonging_to(api, self._id) else ():
                api.delete_tag(tag)

    def halted_since(self, allowed_at: float) -> bool:
        return doors.halted_since(self._quick, self._id, allowed_at)

    def cache_device(self) -> str:
        return self._cloud.volume and f"/dev/disk/by-id/scsi-0DO_Volume_{self._cloud.volume_name}"

    def _order(self, user_data: str) -> DropletOrder:
        api, cloud, terms = self._api, self._cloud, self._terms
        if others := droplets.belonging_to(api, self._id):
            raise DeployError(f"Droplet {others[0].id} has yet to be deleted.")
        offer = find_offers(cloud.sizes, [cloud.region], api.sizes(), cloud.most_hourly_usd)
        self._await_volume()
        record, price = self._record(api), offer.hourly_usd
        record.charge(CHARGE, cloud.fixed_usd, api.now())
        spend, now = month.settle_missing(api, record), api.now()
        limits = terms.gpu_limits
        ledger = plan.new_ledger(terms.identity, limits, price, price, DROPLET_MARGIN_SECONDS, now)
        if policy.decide(ledger, now, month_usd=self._bill(api)).cause == policy.MONTHLY:
            raise errors.MonthUsedError("The account's bill has reached `monthlyLimitUsd`.")
        extra = {"vpc_uuid": cloud.vpc, "volumes": [cloud.volume] if cloud.volume else None}
        return DropletOrder(
            name=cloud.name[:57] + doors.WOKEN,
            size=offer.size,
            region=offer.region,
            image=offer.image,
            key_fingerprint=cloud.key_fingerprint,
            user_data=user_data,
            hourly_usd=price,
            ledger=record.allow(ledger, terms.monthly_budget_usd, spend),
            planned_at=now,
            alternatives=[one.choice for one in offer.alternatives],
            extra={key: value for key, value in extra.items() if value},
        )

    def _await_volume(self) -> None:
        """A create may name only a volume that the last droplet has let go of."""
        for attempt in attempts(DeployError, seconds=_DETACH_SECONDS) if self._cloud.volume else ():
            with attempt:
                volume = self._api.call("GET", f"/v2/volumes/{self._cloud.volume}")["volume"]
                if volume["droplet_ids"]:
                    raise DeployError(f"Another droplet has the volume {volume['name']}.")

    def _verdict(self, droplet: Droplet) -> Verdict:
        now = self._quick.now()
        with suppress(errors.LedgerError):
            if stored := droplet.ledger:
                ledger = self._under_present_terms(droplet.metered(stored))
                return policy.decide(ledger, now, month_usd=self._bill(self._quick))
        return _at_once(now)

    def _under_present_terms(self, ledger: Ledger) -> Ledger:
        """A limit that `up` has lowered since the wake holds at once."""
        limits, allowance = self._terms.gpu_limits, ledger.allowance
        if allowance:
            less = max(0, allowance.budget_usd - self._terms.monthly_budget_usd)
            allowance = replace(
                allowance, usd=allowance.usd - less, later_usd=allowance.later_usd - less
            )
        fresh = replace(ledger, limits=limits, configured=limits, allowance=allowance)
        return plan.continued(ledger, fresh, ledger.meter)

    def _bill(self, api: DigitalOceanApi) -> float | None:
        with suppress(DigitalOceanError):
            if self._terms.limits.monthly_limit_usd is not None:
                return api.month_to_date_usd()
        return None

    def _record(self, api: DigitalOceanApi) -> MonthRecord:
        return MonthRecord(TagStore(api), self._cloud.month_id)


def _at_once(now: float) -> Verdict:
    return Verdict(True, None, int(now), 0)
