"""Rent a droplet, beside the one that it replaces, and keep the meter true meanwhile.

This calls the API itself. Pulumi's provider does not let a program see why a create was refused,
repeats one that got no answer, and gives a deletion only a minute.
"""

import re
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tritonup.errors import DeployError, TritonupError
from tritonup.guard import words
from tritonup.guard.ledger import Ledger
from tritonup.progress import OnProgress, silent
from tritonup.retry import attempts
from tritonup.targets.digitalocean import droplet_tags, droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError, Json
from tritonup.targets.digitalocean.droplets import Droplet

_ACTIVE_SECONDS = 3600
# DigitalOcean can answer "not found" for a droplet that it has just accepted.
_VISIBLE_SECONDS = 180
_CREATE_SECONDS = 120
# A deleted droplet may count against the quota for a moment longer.
_QUOTA_ATTEMPTS = 6
_ASK_FOR_QUOTA = (
    "A new account may have no GPU, and the API does not show this. Ask for more at "
    "https://cloud.digitalocean.com/account/resource-limits, then run `pulumi up` again."
)


class QuotaError(DeployError):
    """The account may not have one more droplet, or one more GPU."""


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
    planned_at: float
    stock_advice: str = ""
    """Set if DigitalOcean lists no stock of the size in the region."""
    sold_out: bool = False
    """Whether that list can be believed."""


def rent(api: DigitalOceanApi, order: DropletOrder, report: OnProgress = silent) -> Droplet:
    """Return the new droplet once it is active. Older ones stay, unless the quota forbids that."""
    deployment_id = order.ledger.identity.deployment_id
    try:
        try:
            created = _create(api, order, order.ledger)
        except QuotaError as refusal:
            created = _create_in_their_place(api, order, refusal, report)
    except TritonupError as error:
        raise DeployError(f"{error}\n{_what_is_left(api, deployment_id)}".strip()) from None
    try:
        report(f"Waiting for droplet {created.id} to start")
        active = _once_active(api, created)
        if ledger := active.ledger:
            droplets.write_all(api, ledger)
        return active
    except TritonupError as error:
        raise DeployError(f"{error}\n{give_up(api, created.id, deployment_id, report)}") from None


def restore_tag(api: DigitalOceanApi, running: Sequence[Droplet]) -> None:
    """Put back the tag by which the firewall covers a droplet, and every enforcer finds it."""
    for droplet in running:
        tag = droplet_tags.deployment_tag(droplet.identity.deployment_id)
        if tag not in droplet.tags:
            api.tag_droplet(droplet.id, tag)


def keep_only(
    api: DigitalOceanApi,
    droplet_id: int,
    deployment_id: str,
    hourly_usd: float,
    report: OnProgress = silent,
) -> None:
    """Delete the droplets that this one replaces, and meter it alone from then on."""
    for other in droplets.find(api, deployment_id):
        if other.id != droplet_id:
            report(f"Deleting droplet {other.id}, since droplet {droplet_id} now serves")
            droplets.delete(api, other.id, deployment_id)
    droplet = droplets.read(api, droplet_id, deployment_id)
    if droplet and (ledger := droplet.ledger):
        droplets.write(api, droplet, _at_rate(ledger, hourly_usd, api.now()))
    end_pause(api, deployment_id)


def end_pause(api: DigitalOceanApi, deployment_id: str) -> None:
    """A guarded droplet has the ledger now, and its end is the budget's."""
    with suppress(DigitalOceanError):  # The next `up` tries again.
        for tag in api.tags():
            if droplet_tags.is_pause(tag, deployment_id):
                api.delete_tag(tag)


def retire(api: DigitalOceanApi, droplet: Droplet, ledger: Ledger) -> Ledger:
    """Delete a droplet whose spend must count for the next. Returns the ledger without it."""
    deployment_id = ledger.identity.deployment_id
    rest = [one for one in droplets.belonging_to(api, deployment_id) if one.id != droplet.id]

    def without_it() -> Ledger:
        lessened = _at_rate(ledger, _rate(rest), api.now())
        if not rest:
            api.create_tag(droplet_tags.encode_pause(lessened))
        return lessened

    without_it()  # In case this process does not live to see the deletion end.
    droplets.delete(api, droplet.id, deployment_id)
    return without_it()


def give_up(
    api: DigitalOceanApi, droplet_id: int, deployment_id: str, report: OnProgress = silent
) -> str:
    """Delete a droplet that has no guard, and return a sentence on how that went."""
    report("Deleting the droplet, since its cost guard could not be installed")
    try:
        droplets.delete(api, droplet_id, deployment_id, vouched=True)
    except TritonupError as refusal:
        return (
            f"Droplet {droplet_id} has no guard and STILL BILLS, since deleting it failed too: "
            f"{refusal}\nRun `pulumi destroy`, or `pulumi up` to guard it."
        )
    with suppress(TritonupError):  # Until the next `up`, the meter then errs on the safe side.
        rest = droplets.belonging_to(api, deployment_id)
        if rest and (ledger := rest[-1].ledger):
            droplets.write_all(api, _at_rate(ledger, _rate(rest), api.now()))
    return (
        "The droplet was deleted, so that it cannot bill unguarded. "
        "`pulumi up` tries again with a new one."
    )


def _create_in_their_place(
    api: DigitalOceanApi, order: DropletOrder, refusal: QuotaError, report: OnProgress
) -> Droplet:
    older = droplets.belonging_to(api, order.ledger.identity.deployment_id)
    if older and order.sold_out:
        raise DeployError(
            f"{refusal}\nDeleting the old droplet would free its quota, but the new one might "
            f"then be refused too. {order.stock_advice}\nTo take that risk, delete the old droplet "
            "in DigitalOcean's console, and run `pulumi up` again, which starts a new budget."
        )
    ledger = _at_rate(order.ledger, _rate(older), order.planned_at)
    # The newest first, since an older one is there only if the newer never passed its proof.
    while older:
        droplet = older.pop()
        report(f"The quota has no room for another GPU, so droplet {droplet.id} is deleted first")
        ledger = retire(api, droplet, ledger)
        droplets.write_all(api, ledger)
        try:
            for attempt in attempts(
                QuotaError, seconds=_CREATE_SECONDS, most=_QUOTA_ATTEMPTS, longest_pause=5
            ):
                with attempt:
                    rate = _rate(older) + order.hourly_usd
                    return _create(api, order, _at_rate(ledger, rate, api.now()))
        except QuotaError as again:
            refusal = again
    raise refusal


def _create(api: DigitalOceanApi, order: DropletOrder, ledger: Ledger) -> Droplet:
    deployment_id = ledger.identity.deployment_id
    body: Json = {
        "name": order.name,
        "size": order.size,
        "region": order.region,
        "image": order.image,
        "ssh_keys": [order.key_fingerprint],
        "tags": droplet_tags.encode(ledger),
        "user_data": order.user_data,
    }
    before = {droplet.id for droplet in droplets.belonging_to(api, deployment_id)}
    try:
        for attempt in attempts(_got_no_verdict, seconds=_CREATE_SECONDS, most=5):
            with attempt:
                # Names need not be unique, so a create whose answer was lost may have gone through.
                made = _new(api, deployment_id, before) if attempt.num > 1 else None
                made = made or Droplet.from_api(api.create_droplet(body) | {"tags": body["tags"]})
    except DigitalOceanError as error:
        raise _explained(error, order) from None
    assert made
    return made


def _got_no_verdict(error: BaseException) -> bool:
    return isinstance(error, DigitalOceanError) and (error.status is None or error.status >= 500)


def _new(api: DigitalOceanApi, deployment_id: str, before: Collection[int]) -> Droplet | None:
    found = droplets.belonging_to(api, deployment_id)
    return next((droplet for droplet in found if droplet.id not in before), None)


def _explained(error: DigitalOceanError, order: DropletOrder) -> DeployError:
    start = f"Error creating droplet ({order.size} in {order.region}): {str(error).rstrip('.')}."
    if _got_no_verdict(error):
        return DeployError(
            f"{start} It may have been made all the same, and would then bill without a guard. "
            "Run `pulumi up` again or `pulumi destroy`: either finds and deletes it."
        )
    if error.status != 422:
        return DeployError(start)
    if limit := re.search("exceed your (.+) limit", str(error)):
        return QuotaError(f"{start} So the account has no {limit[1]} quota left. {_ASK_FOR_QUOTA}")
    advice = order.stock_advice or "Try again later, or choose another `size` or `region`."
    return DeployError(f"{start} {advice}" if "available" in str(error) else start)


def _what_is_left(api: DigitalOceanApi, deployment_id: str) -> str:
    with suppress(TritonupError):
        if running := droplets.belonging_to(api, deployment_id):
            return "\n".join(
                f"Droplet {one.id} ({one.size} in {one.region}) goes on running under its former "
                "limits. To stay with it, set `size` and `region` back."
                for one in running
            )
        if paused := droplets.paused(api, deployment_id):
            return (
                "No droplet runs or bills now. The next `pulumi up` continues the budget, from the "
                f"{words.usd(paused.meter.accrued_usd)} spent so far."
            )
    return ""


def _once_active(api: DigitalOceanApi, droplet: Droplet) -> Droplet:
    started, pause = time.monotonic(), 0.25
    while True:
        content, waited = api.droplet(droplet.id), time.monotonic() - started
        found = content and Droplet.from_api(content, droplet.identity.deployment_id)
        if found and found.status == "active" and found.public_address:
            return found
        if not content and waited > _VISIBLE_SECONDS:
            raise DeployError(f"DigitalOcean accepted droplet {droplet.id}, and then dropped it.")
        if waited > _ACTIVE_SECONDS:
            raise DeployError(f"Droplet {droplet.id} did not start within an hour.")
        time.sleep(pause)
        pause = min(pause * 1.5, 4)


def _rate(running: Sequence[Droplet]) -> float:
    return sum(droplet.hourly_usd for droplet in running)


def _at_rate(ledger: Ledger, hourly_usd: float, when: float) -> Ledger:
    return ledger.succeeded_by(replace(ledger, meter=ledger.meter.at_rate(hourly_usd, when)))
