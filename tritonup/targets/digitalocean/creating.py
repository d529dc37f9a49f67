"""Create one droplet, in the first size and region that has stock, and wait for it to start.

This calls the API itself. Pulumi's provider does not let a program see why a create was refused,
repeats one that got no answer, and gives a deletion only a minute.
"""

import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from tritonup.errors import DeployError
from tritonup.guard import policy, words
from tritonup.guard.errors import MonthUsedError
from tritonup.guard.ledger import Ledger, stored_usd
from tritonup.progress import OnProgress
from tritonup.retry import attempts
from tritonup.targets.digitalocean import droplet_leases, droplet_tags, droplets, month
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError, Json
from tritonup.targets.digitalocean.droplets import Droplet

_ACTIVE_SECONDS = 3600
# DigitalOcean can answer "not found" for a droplet that it has just accepted.
_VISIBLE_SECONDS, _VISIBLE_AGAIN_SECONDS = 180, 10
_CREATE_SECONDS = 120
_ASK_FOR_QUOTA = (
    "A new account may have no GPU, and the API does not show this. Ask for more at "
    "https://cloud.digitalocean.com/account/resource-limits, then run `pulumi up` again."
)


class QuotaError(DeployError):
    """The account may not have one more droplet, or one more GPU."""


class NoStockError(DeployError):
    """DigitalOcean has none of the sizes in any of the regions, for now."""


@dataclass(frozen=True)
class Choice:
    size: str
    region: str
    image: str
    hourly_usd: float


@dataclass(frozen=True)
class DropletOrder:
    """A droplet to rent. From `planned_at`, `ledger` meters it and those that run already."""

    name: str
    size: str
    region: str
    image: str
    key_fingerprint: str
    user_data: str
    hourly_usd: float
    ledger: Ledger
    """With an allowance, the most that it can spend is reserved before the create."""
    planned_at: float
    stock_advice: str = ""
    """Set if DigitalOcean lists no stock of the size in the region."""
    sold_out: bool = False
    """Whether that list can be believed, and has none of the alternatives either."""
    alternatives: Sequence[Choice] = ()
    """To try in this order where there is no stock."""
    job: str | None = None
    """The one that gets the first lease."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """More fields for the create, such as `vpc_uuid`."""

    @property
    def choices(self) -> list[Choice]:
        return [Choice(self.size, self.region, self.image, self.hourly_usd), *self.alternatives]


def candidates(
    api: DigitalOceanApi, order: DropletOrder, ledger: Ledger, report: OnProgress
) -> Iterator[Droplet]:
    """Yield the first droplet that DigitalOcean accepts, and the next if that one is dropped.

    `ledger` meters the first choice. It raises once no choice is left.
    """
    refusals: list[str] = []
    for price, choices in groupby(order.choices, key=lambda one: one.hourly_usd):
        reserved = None
        for choice in choices:
            if refusals:
                report(f"Trying {choice.size} in {choice.region}, at {words.rate(price)}")
            priced = _at_price(ledger, order, price, api.now())
            try:
                if refusals and (verdict := policy.decide(priced, api.now())).due:
                    raise MonthUsedError(words.cause(verdict.cause))
                reserved = reserved or month.reserve(api, priced, new_hourly_usd=price)
            except MonthUsedError:
                if not refusals:
                    raise
                refusals.append(f"The budget has no room for {choice.size}.")
                break
            try:
                made = _create(api, order, choice, reserved)
            except DigitalOceanError as error:
                refusal = _explained(error, choice)
                if isinstance(refusal, NoStockError):
                    refusals.append(str(refusal))
                    continue
                if not _got_no_verdict(error):
                    month.release(api, reserved)
                raise refusal from None
            yield made
            refusals.append(f"DigitalOcean accepted droplet {made.id}, and then dropped it.")
            month.release(api, reserved)
            reserved = None
        if reserved:
            month.release(api, reserved)
    advice = order.stock_advice or "Try again later, or choose another `size` or `region`."
    raise NoStockError(("\n" if order.alternatives else " ").join([*refusals, advice]))


def once_active(api: DigitalOceanApi, droplet: Droplet) -> Droplet | None:
    """`None` if DigitalOcean drops it, as it does when it finds no machine for it after all."""
    started, pause = time.monotonic(), 0.25
    patience = started + _VISIBLE_SECONDS
    while True:
        content, now = api.droplet(droplet.id), time.monotonic()
        found = content and Droplet.from_api(content, droplet.identity.deployment_id)
        if found and found.status == "active" and found.public_address:
            return found
        if content:
            patience = now + _VISIBLE_AGAIN_SECONDS
        elif now > patience:
            return None
        if now - started > _ACTIVE_SECONDS:
            raise DeployError(f"Droplet {droplet.id} did not start within an hour.")
        time.sleep(pause)
        pause = min(pause * 1.5, 4)


def _at_price(ledger: Ledger, order: DropletOrder, price: float, now: float) -> Ledger:
    if price == order.hourly_usd:
        return ledger
    rate = ledger.meter.hourly_usd - order.hourly_usd + price
    return replace(ledger, meter=ledger.meter.at_rate(rate, now), peak_hourly_usd=stored_usd(price))


def _create(api: DigitalOceanApi, order: DropletOrder, choice: Choice, ledger: Ledger) -> Droplet:
    deployment_id = ledger.identity.deployment_id
    running = droplets.belonging_to(api, deployment_id)
    # Other jobs' leases pass on from the droplets that this one replaces.
    tags = [t for one in running for t in one.tags if droplet_tags.leases_in(deployment_id, [t])]
    tags += [droplet_leases.new_tag(api, deployment_id, order.job)] if order.job else []
    body: Json = {
        **order.extra,
        "name": order.name,
        "size": choice.size,
        "region": choice.region,
        "image": choice.image,
        "ssh_keys": [order.key_fingerprint],
        "tags": droplet_tags.encode(ledger, sorted(set(tags))),
        "user_data": order.user_data,
    }
    before = {droplet.id for droplet in running}
    for attempt in attempts(_got_no_verdict, seconds=_CREATE_SECONDS, most=5):
        with attempt:
            # Names need not be unique, so a create whose answer was lost may have gone through.
            made = _new(api, deployment_id, before) if attempt.num > 1 else None
            made = made or Droplet.from_api(api.create_droplet(body) | {"tags": body["tags"]})
    assert made
    return made


def _got_no_verdict(error: BaseException) -> bool:
    return isinstance(error, DigitalOceanError) and (error.status is None or error.status >= 500)


def _new(api: DigitalOceanApi, deployment_id: str, before: Collection[int]) -> Droplet | None:
    found = droplets.belonging_to(api, deployment_id)
    return next((droplet for droplet in found if droplet.id not in before), None)


def _explained(error: DigitalOceanError, choice: Choice) -> DeployError:
    start = f"Error creating droplet ({choice.size} in {choice.region}): {str(error).rstrip('.')}."
    if _got_no_verdict(error):
        return DeployError(
            f"{start} It may have been made all the same, and would then bill without a guard. "
            "Run `pulumi up` again or `pulumi destroy`: either finds and deletes it."
        )
    if error.status != 422:
        return DeployError(start)
    if limit := re.search("exceed your (.+) limit", str(error)):
        return QuotaError(f"{start} So the account has no {limit[1]} quota left. {_ASK_FOR_QUOTA}")
    return NoStockError(start) if "available" in str(error) else DeployError(start)
