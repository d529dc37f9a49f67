"""Rent a droplet, beside the one that it replaces, and keep the meter true meanwhile."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tritonup.errors import DeployError, TritonupError
from tritonup.guard import words
from tritonup.guard.errors import MonthUsedError
from tritonup.guard.ledger import Ledger
from tritonup.progress import OnProgress, silent
from tritonup.retry import attempts
from tritonup.targets.digitalocean import creating, droplet_leases, droplet_tags, droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError
from tritonup.targets.digitalocean.creating import DropletOrder, NoStockError, QuotaError
from tritonup.targets.digitalocean.droplets import Droplet

# A deleted droplet may count against the quota for a moment longer.
_QUOTA_ATTEMPTS, _QUOTA_SECONDS = 6, 120


def rent(api: DigitalOceanApi, order: DropletOrder, report: OnProgress = silent) -> Droplet:
    """Return the new droplet once it is active. Older ones stay, unless the quota forbids that.

    It raises `NoStockError`, `QuotaError`, `MonthUsedError`, or else `DeployError`.
    """
    deployment_id = order.ledger.identity.deployment_id
    if order.job:
        with suppress(DigitalOceanError):
            droplet_leases.clear(api, deployment_id, api.tags())
    try:
        try:
            return _first_active(api, order, order.ledger, report)
        except QuotaError as refusal:
            return _rent_in_their_place(api, order, refusal, report)
    except TritonupError as error:
        telling = isinstance(error, NoStockError | QuotaError | MonthUsedError)
        kind = type(error) if telling else DeployError
        raise kind(f"{error}\n{_what_is_left(api, deployment_id)}".strip()) from None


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


def _rent_in_their_place(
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
                QuotaError, seconds=_QUOTA_SECONDS, most=_QUOTA_ATTEMPTS, longest_pause=5
            ):
                with attempt:
                    rate = _rate(older) + order.hourly_usd
                    return _first_active(api, order, _at_rate(ledger, rate, api.now()), report)
        except QuotaError as again:
            refusal = again
    raise refusal


def _first_active(
    api: DigitalOceanApi, order: DropletOrder, ledger: Ledger, report: OnProgress
) -> Droplet:
    candidates = creating.candidates(api, order, ledger, report)
    while True:
        created = next(candidates)
        try:
            report(f"Waiting for droplet {created.id} to start")
            if active := creating.once_active(api, created):
                if stored := active.ledger:
                    droplets.write_all(api, stored)
                return active
            # In case it is only hidden. Two droplets must not come of one order.
            droplets.delete(api, created.id, ledger.identity.deployment_id, vouched=True)
        except TritonupError as error:
            outcome = give_up(api, created.id, ledger.identity.deployment_id, report)
            raise DeployError(f"{error}\n{outcome}") from None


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


def _rate(running: Sequence[Droplet]) -> float:
    return sum(droplet.hourly_usd for droplet in running)


def _at_rate(ledger: Ledger, hourly_usd: float, when: float) -> Ledger:
    return ledger.succeeded_by(replace(ledger, meter=ledger.meter.at_rate(hourly_usd, when)))
