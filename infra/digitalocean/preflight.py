"""What the program asks of DigitalOcean, says and refuses before it rents anything."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import pulumi

from infra.deployment import identity_of, run_errors
from infra.digitalocean import budget, strays, team
from infra.digitalocean.account import api_for
from tritonup.guard import leases
from tritonup.guard.errors import GuardError
from tritonup.guard.ledger import new_id
from tritonup.guard.plan import Plan
from tritonup.targets.digitalocean import doors, droplet_tags, droplets, renting
from tritonup.targets.digitalocean.api import BadTokenError, DigitalOceanApi, DigitalOceanError
from tritonup.targets.digitalocean.droplets import Droplet
from tritonup.targets.digitalocean.offer import Offer, find_offers, require_nvidia, require_region
from tritonup.targets.digitalocean.plan import plan_droplet
from tritonup.targets.digitalocean.settings import DigitalOceanSettings

_PRICE_PATIENCE_SECONDS = 5
_DOOR = "pulumi-python:dynamic/tritonup:DoorDroplet"
_PROVIDERS_DROPLET = "digitalocean:index/droplet:Droplet"


@dataclass(frozen=True)
class Situation:
    """What the deployment has in the cloud, and what this `up` is to do about it."""

    plan: Plan[list[str]]
    planned_at: float
    fitting: list[Droplet] = field(default_factory=list)
    """Its droplets of a listed size and region. Without one, `up` rents."""
    retag: bool = False
    alone: bool = True
    """Whether nothing is left to delete, or to stop metering, once the droplet is proven."""
    providers_droplet: str | None = None
    """The droplet that version 1 left to Pulumi's provider."""
    stray_firewall: bool = False
    hourly_usd: float = 0
    """Of the droplet that stays, or else of the first choice."""
    has_choice: bool = False
    """Whether `up` rents, and may get another size than the first."""
    month_id: str | None = None


def vet(settings: DigitalOceanSettings, account: Mapping[str, str]) -> Offer:
    """Refuse a wrong size, region, token or limit, and return the price."""
    for size in settings.sizes:
        require_nvidia(size)
    api = api_for(account, patience=_PRICE_PATIENCE_SECONDS)
    try:
        listing = api.sizes()
    except BadTokenError as error:
        source = "`digitalocean:token`" if "token" in account else "DIGITALOCEAN_TOKEN"
        raise BadTokenError(f"{error} Then put it in {source}.") from None
    except DigitalOceanError:
        listing = None
    offer = find_offers(settings.sizes, settings.regions, listing, settings.max_hourly_usd)
    for region in settings.regions:
        if listing is not None and not any(region in one["regions"] for one in listing):
            with suppress(DigitalOceanError):
                require_region(region, api.regions(), settings.size, listing)
    with suppress(GuardError):  # Whether the limits leave room depends on what runs already.
        identity, hourly = identity_of(new_id()), offer.hourly_usd
        plan_droplet(settings, None, identity=identity, hourly_usd=hourly, now=api.now())
    # A preview rents nothing, so it need not wait for an API that has just failed.
    if listing is not None or not pulumi.runtime.is_dry_run():
        monthly = settings.monthly_budget_usd is not None
        if settings.guard_token:
            guard = DigitalOceanApi(settings.guard_token.get_secret_value(), api.url)
            droplets.check_guard_token(guard, monthly=monthly)
        if monthly:
            budget.require_scopes(api_for(account))
    return offer


def survey(
    settings: DigitalOceanSettings,
    account: Mapping[str, str],
    offer: Offer,
    deployment_id: pulumi.Output[str],
) -> pulumi.Output[Situation]:
    """It resolves once the strays of an interrupted `up` are gone. Their spend is carried over."""

    @run_errors()
    def surveyed(known_id: object) -> Situation:
        if isinstance(known_id, str):
            return _of_deployment(api_for(account), settings, offer, known_id)
        return _of_first_preview(api_for(account, patience=0), settings, offer)

    return deployment_id.apply(surveyed, run_with_unknowns=True)


def plan_tags(
    settings: DigitalOceanSettings,
    account: Mapping[str, str],
    offer: Offer,
    deployment_id: pulumi.Output[str],
) -> pulumi.Output[Plan[list[str]]]:
    """The limits to put in the droplet's tags, which continue those of the live droplet."""
    return survey(settings, account, offer, deployment_id).apply(lambda found: found.plan)


def _of_first_preview(
    api: DigitalOceanApi, settings: DigitalOceanSettings, offer: Offer
) -> Situation:
    with suppress(DigitalOceanError):
        api.call("GET", "/v2/regions?per_page=1")  # Any answer tells the time.
    month = budget.of_first_preview(api, settings)
    plan = plan_droplet(
        settings,
        None,
        identity=identity_of(new_id()),
        hourly_usd=offer.hourly_usd,
        now=api.now(),
        month_usd=_month_usd(api, settings),
        allow=month.allow,
        job=leases.job_in_environment(),
    )
    _announce(plan, offer, rents=True, replaced=[])
    return Situation(plan, api.now(), hourly_usd=offer.hourly_usd, month_id=month.id)


def _of_deployment(
    api: DigitalOceanApi, settings: DigitalOceanSettings, offer: Offer, deployment_id: str
) -> Situation:
    recorded = strays.Recorded.read()
    if recorded.of_type(_DOOR):
        pulumi.log.warn(
            "`up` deletes the front door and its GPU first, and nothing serves until the new "
            "droplet is ready. That has another address, but the same API keys and CA."
        )
        if not pulumi.runtime.is_dry_run():  # It would take the new droplet for a stray.
            doors.close(api, deployment_id)
    found = droplets.belonging_to(api, deployment_id, vouched=recorded.ids)
    if not found:
        team.require_team(api, deployment_id)
    knows_strays = deployment_id in recorded.ids
    places = set(product(settings.sizes, settings.regions))
    # One that has no guard, and is no longer wanted, must not wait for a replacement.
    unwanted = [one.id for one in found if (one.size, one.region) not in places]
    recorded.ids -= {str(one) for one in unwanted if not recorded.has_guarded(one)}
    known = [one for one in found if str(one.id) in recorded.ids or not knows_strays]
    fitting = [one for one in known if (one.size, one.region) in places]
    replaced = [one for one in known if one not in fitting[-1:]]
    if settings.guard_token and not fitting:
        guard = DigitalOceanApi(settings.guard_token.get_secret_value(), api.url)
        team.require_guard_in_team(api, guard, deployment_id)

    month, hourly_usd = budget.of_stack(api, settings), offer.hourly_usd
    for kept in fitting[-1:]:
        prices = {one.size: one.hourly_usd for one in offer.every}
        hourly_usd = prices.get(kept.size, kept.hourly_usd)
    paused, now = droplets.paused(api, deployment_id), api.now()
    plan = plan_droplet(
        settings,
        droplets.with_history(api, max(reversed(found), key=_revision)) if found else None,
        identity=identity_of(deployment_id),
        hourly_usd=hourly_usd,
        now=now,
        ended=None if found else droplets.last_ending(api, deployment_id),
        month_usd=_month_usd(api, settings),
        beside_usd=sum(one.hourly_usd for one in replaced),
        paused=None if found else paused,
        replacing=not fitting,
        allow=month.allow,
        job=leases.job_in_environment(),
        stray=not known,
    )
    if not pulumi.runtime.is_dry_run():
        renting.restore_tag(api, found)
    cleared = strays.clear(
        api, deployment_id, has_droplets=bool(found), recorded=recorded, ledger=plan.ledger
    )
    _announce(plan, offer, rents=not fitting, replaced=replaced)
    providers = [
        str(one.id)
        for one in known
        if str(one.id) in recorded.of_type(_PROVIDERS_DROPLET) or not knows_strays
    ]
    tags = partial(droplet_tags.encode, plan.ledger)
    stale = any(set(tags(one.tags)) != set(one.tags) for one in known)
    return Situation(
        plan,
        now,
        fitting,
        retag=bool(fitting) and (stale or month.lacks(plan.ledger)),
        alone=not (replaced or paused or found != known),
        providers_droplet=providers[-1] if providers else None,
        stray_firewall=any(name.startswith("firewall") for name in cleared),
        hourly_usd=hourly_usd,
        has_choice=bool(offer.alternatives) and not fitting,
        month_id=month.id,
    )


def _revision(droplet: Droplet) -> int:
    return droplet.ledger.revision if droplet.ledger else 0


def _month_usd(api: DigitalOceanApi, settings: DigitalOceanSettings) -> float | None:
    if settings.monthly_limit_usd is None:
        return None
    try:
        return api.month_to_date_usd()
    except DigitalOceanError as error:
        pulumi.log.warn(
            f"`monthlyLimitUsd` was not checked, since the bill could not be read. {error} "
            "Both `pulumi up` and `tritonup reap` need the scope billing:read for it."
        )
        return None


def _announce(plan: Plan[list[str]], offer: Offer, *, rents: bool, replaced: list[Droplet]) -> None:
    pulumi.log.info("\n".join([*offer.lines, *plan.lines] if rents else plan.lines))
    if rents and not any(one.in_stock for one in offer.every):
        pulumi.log.warn(offer.obstacle)
    if not replaced:
        return
    old = " and ".join(f"droplet {one.id} ({one.size} in {one.region})" for one in replaced)
    warning = f"`up` deletes {old} once its replacement answers requests. Both bill until then."
    if rents:
        warning += (
            " The replacement has another address. If it fails, set `size` and `region` back and "
            "run `pulumi up` to stay with the old droplet."
        )
    if rents and not all(one.sold_out for one in offer.every):
        warning += (
            " If the account's GPU quota has no room for both, `up` deletes the old droplet first, "
            "and nothing serves until the new one is ready."
        )
    pulumi.log.warn(warning)
