"""What the program asks of DigitalOcean, says and refuses before it makes a front door."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import environ

import pulumi

from infra.deployment import run_errors
from infra.digitalocean import strays, team
from infra.digitalocean.account import api_for
from infra.month import month_record
from tritonup.errors import SettingsError
from tritonup.guard import words
from tritonup.guard.errors import GuardError, MonthUsedError
from tritonup.repository import Release
from tritonup.targets.digitalocean import door_plan, door_tokens, doors, droplets, month
from tritonup.targets.digitalocean.api import TOKEN_VARIABLES, DigitalOceanApi
from tritonup.targets.digitalocean.door_rentals import RENTING_SECONDS
from tritonup.targets.digitalocean.month_tags import TagStore
from tritonup.targets.digitalocean.offer import Offer
from tritonup.targets.digitalocean.settings import DigitalOceanSettings


@dataclass(frozen=True)
class DoorSituation:
    size: str
    fixed_usd: float
    month_id: str


def vet(settings: DigitalOceanSettings, account: Mapping[str, str]) -> None:
    api = api_for(account)
    own = {one.strip() for one in (account.get("token"), *map(environ.get, TOKEN_VARIABLES)) if one}
    for key, token in (("wakeToken", settings.wake_token), ("guardToken", settings.guard_token)):
        if token and token.get_secret_value().strip() in own:
            raise SettingsError(
                f"`{key}` is your own DigitalOcean token, which must stay on this computer. Make "
                f"one with fewer scopes, and run `pulumi config set --secret {key}`."
            )
    cache, bill = bool(settings.wake_cache_gb), settings.monthly_limit_usd is not None
    door_tokens.check_wake_token(_wakers(settings, api), cache=cache, bill=bill)
    if cache:
        door_tokens.check_may_make_volumes(api)


def survey(
    settings: DigitalOceanSettings,
    account: Mapping[str, str],
    offer: Offer,
    release: Release,
    deployment_id: pulumi.Output[str],
) -> pulumi.Output[DoorSituation]:
    """It resolves once the strays of an interrupted `up` are gone."""

    @run_errors()
    def surveyed(known_id: object) -> DoorSituation:
        known = known_id if isinstance(known_id, str) else None
        return _survey(api_for(account), settings, offer, release, known)

    return deployment_id.apply(surveyed, run_with_unknowns=True)


def _survey(
    api: DigitalOceanApi,
    settings: DigitalOceanSettings,
    offer: Offer,
    release: Release,
    deployment_id: str | None,
) -> DoorSituation:
    found = doors.find(api, deployment_id) if deployment_id else []
    staying = next((one for one in found if one.region == settings.region), None)
    if deployment_id:
        _require_one_team(api, settings, deployment_id)
    release_bytes = sum(file.size for model in release.models for file in model.files)
    size: door_plan.Size = (
        staying.size
        if staying
        else door_plan.cheapest_size(api.sizes(), settings.region, release_bytes)
    )
    door_plan.require_disk(size, release_bytes)
    fixed = door_plan.fixed_usd(settings, size)
    door_plan.require_room(settings, offer, fixed, api.now())
    record = month_record(TagStore(api))
    spend = month.settle_missing(api, record, store=False, grace=RENTING_SECONDS)
    pulumi.log.info("\n".join(door_plan.preview_lines(settings, size, offer, spend)))
    if door_plan.left_usd(settings, spend, fixed) < month.minimum_usd(offer.hourly_usd):
        budget = words.usd(settings.monthly_budget_usd or 0)
        used = (
            f"The stack has used its monthly budget of {budget}, so no GPU can wake or test a "
            "release. Raise `monthlyBudgetUsd`, or wait for the next month. `tritonup cost` shows "
            "the month by day."
        )
        if not staying:
            raise MonthUsedError(used)
        pulumi.log.warn(used)  # Keys can still be changed.
    if deployment_id:
        strays.clear(api, deployment_id, has_droplets=False)
        if found and not staying:
            pulumi.log.warn("`up` deletes the front door, and the new one has another address.")
        elif not found and (running := droplets.live(api, deployment_id)):
            pulumi.log.warn(
                f"`up` closes and deletes droplet {running.id}, and nothing serves until the front "
                "door is ready. That has another address, but the same API keys and CA."
            )
    return DoorSituation(str(size["slug"]), fixed, record.id)


def _require_one_team(
    api: DigitalOceanApi, settings: DigitalOceanSettings, deployment_id: str
) -> None:
    team.require_team(api, deployment_id)
    assert settings.guard_token
    guard = DigitalOceanApi(settings.guard_token.get_secret_value(), api.url)
    team.require_guard_in_team(api, guard, deployment_id)
    if not team.sees_tag(_wakers(settings, api), deployment_id) and team.sees_tag(
        api, deployment_id
    ):
        raise GuardError(
            "`wakeToken` is of another DigitalOcean team than DIGITALOCEAN_TOKEN. Make one in the "
            "same team, and run `pulumi config set --secret wakeToken`."
        )


def _wakers(settings: DigitalOceanSettings, api: DigitalOceanApi) -> DigitalOceanApi:
    assert settings.wake_token
    return DigitalOceanApi(settings.wake_token.get_secret_value(), api.url)
