"""What the program asks of DigitalOcean, says and refuses before it rents anything."""

import time
from collections.abc import Mapping

import pulumi

from infra.digitalocean import strays
from infra.digitalocean.account import api_for
from infra.digitalocean.offer import Offer, find_offer, require_nvidia
from tritonup.errors import TritonupError
from tritonup.guard import droplets
from tritonup.guard.digitalocean import Api, ApiError, BadTokenError
from tritonup.guard.droplet_tags import Ending
from tritonup.guard.ledger import Identity, new_id
from tritonup.guard.plan import Plan, plan_droplet
from tritonup.settings.digitalocean import DigitalOceanSettings

_PRICE_PATIENCE_SECONDS = 5


def vet(settings: DigitalOceanSettings, account: Mapping[str, str]) -> Offer:
    """Refuse a wrong size, token or limit, and return the price."""
    require_nvidia(settings.size)
    api = api_for(account, patience=_PRICE_PATIENCE_SECONDS)
    try:
        listing = api.sizes()
    except BadTokenError as error:
        source = "`digitalocean:token`" if "token" in account else "DIGITALOCEAN_TOKEN"
        raise BadTokenError(f"{error} Then put it in {source}.") from None
    except ApiError:
        listing = None
    offer = find_offer(settings.size, settings.region, listing)
    pulumi.log.info(offer.price_line)
    _plan(settings, offer, new_id(), None)
    # A preview rents nothing, so it need not wait for an API that has just failed.
    if settings.guard_token and (listing is not None or not pulumi.runtime.is_dry_run()):
        droplets.check_guard_token(Api(settings.guard_token.get_secret_value(), api.url))
    return offer


def plan_tags(
    settings: DigitalOceanSettings,
    account: Mapping[str, str],
    offer: Offer,
    deployment_id: pulumi.Output[str],
) -> pulumi.Output[Plan[list[str]]]:
    """The limits to put in the droplet's tags, which continue those of the live droplet.

    It resolves once the strays of an interrupted `up` are gone. Their spend is carried over.
    """

    def planned(known_id: object) -> Plan[list[str]]:
        try:
            if not isinstance(known_id, str):  # The first preview.
                return _announced(_plan(settings, offer, new_id(), None), offer, creates=True)
            api = api_for(account)
            live = droplets.live(api, known_id)
            ended = None if live else droplets.last_ending(api, known_id)
            plan = _plan(settings, offer, known_id, live, ended)
            cleared = strays.clear(api, known_id, has_droplets=live is not None)
            creates = live is None or f"droplet {live.id}" in cleared
            # Another size or region needs stock, too.
            now = (api.droplet(live.id) if live and not offer.in_stock else None) or {}
            place = (now.get("size_slug"), now.get("region", {}).get("slug"))
            moves = bool(now) and place != (settings.size, settings.region)
            return _announced(plan, offer, creates=creates or moves)
        except TritonupError as error:
            raise pulumi.RunError(str(error)) from None

    return deployment_id.apply(planned, run_with_unknowns=True)


def _plan(
    settings: DigitalOceanSettings,
    offer: Offer,
    deployment_id: str,
    live: droplets.Droplet | None,
    ended: Ending | None = None,
) -> Plan[list[str]]:
    return plan_droplet(
        settings,
        live,
        identity=Identity(deployment_id, pulumi.get_project(), pulumi.get_stack()),
        hourly_usd=offer.hourly_usd,
        now=time.time(),
        ended=ended,
    )


def _announced(plan: Plan[list[str]], offer: Offer, *, creates: bool) -> Plan[list[str]]:
    pulumi.log.info("\n".join(plan.lines))
    if creates and not offer.in_stock:
        pulumi.log.warn(offer.obstacle)
    elif creates and not pulumi.runtime.is_dry_run():
        pulumi.log.info(offer.obstacle)
    return plan
