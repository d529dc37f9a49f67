"""A DigitalOcean account: its tokens, quota, stock and the stack's limits."""

from dataclasses import replace
from functools import cached_property

from tritonup.errors import TritonupError
from tritonup.guard import words
from tritonup.guard.ledger import Identity, Ledger, new_id
from tritonup.guard.month_spend import MonthSpend
from tritonup.ops.checkup import Checkup, Doubt, limits_line
from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack
from tritonup.targets.digitalocean import door_plan, door_tokens, droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError, ScopeError
from tritonup.targets.digitalocean.offer import Offer, find_offers
from tritonup.targets.digitalocean.plan import plan_droplet
from tritonup.targets.digitalocean.settings import DigitalOceanSettings

_PATIENCE_SECONDS = 5
_READS = {
    "droplet:read": "/v2/droplets",
    "firewall:read": "/v2/firewalls",
    "ssh_key:read": "/v2/account/keys",
    "tag:read": "/v2/tags",
}


def check_droplet(checkup: Checkup, stack: Stack, settings: DigitalOceanSettings) -> None:
    account = _Account(GuardedStack(stack), settings)
    if checkup.check("Credentials", account.credentials):
        if settings.guard_token:
            checkup.check("Guard token", account.guard_token)
        if settings.wake_on_request:
            checkup.check("Wake token", account.wake_token)
        checkup.check("Quota", lambda: account.quota(checkup.outputs.get("dropletId")))
        if checkup.check("Size", account.size):
            checkup.check("Limits", account.limits)


class _Account:
    def __init__(self, stack: GuardedStack, settings: DigitalOceanSettings) -> None:
        self._stack, self._settings = stack, settings

    @cached_property
    def _api(self) -> DigitalOceanApi:
        token, url = (self._stack.config(f"digitalocean:{k}") for k in ("token", "apiEndpoint"))
        return DigitalOceanApi.from_environment(token, url, patience=_PATIENCE_SECONDS)

    @cached_property
    def _offer(self) -> Offer:
        try:
            listing = self._api.sizes()
        except DigitalOceanError:
            listing = None
        settings = self._settings
        return find_offers(settings.sizes, settings.regions, listing, settings.max_hourly_usd)

    def credentials(self) -> str:
        lacking = []
        for scope, path in _READS.items():
            try:
                self._api.call("GET", f"{path}?per_page=1")
            except ScopeError:
                lacking.append(scope)
        if lacking:
            raise TritonupError(
                f"The token lacks {', '.join(lacking)}. Make one with the scopes that "
                "`tritonup docs digitalocean` lists, and put it in DIGITALOCEAN_TOKEN."
            )
        return "DigitalOcean accepts the token. Only `pulumi up` can test its write scopes"

    def guard_token(self) -> str:
        token = self._stack.config("guardToken") or ""
        droplets.check_guard_token(
            DigitalOceanApi(token, self._api.url, patience=_PATIENCE_SECONDS),
            monthly=self._settings.monthly_budget_usd is not None,
        )
        return "it may read and delete droplets, and read their tags"

    def wake_token(self) -> str:
        settings, token = self._settings, self._stack.config("wakeToken") or ""
        door_plan.require_settings(settings)
        door_tokens.check_wake_token(
            DigitalOceanApi(token, self._api.url, patience=_PATIENCE_SECONDS),
            cache=bool(settings.wake_cache_gb),
            bill=settings.monthly_limit_usd is not None,
        )
        return "it has the scopes with which the front door rents and deletes droplets"

    def quota(self, own: str | None) -> str:
        try:
            account = self._api.call("GET", "/v2/account").get("account") or {}
        except ScopeError:
            account = {}
        if account.get("status") == "locked":
            raise TritonupError(
                f"The account is locked. {account.get('status_message', '')} Ask DigitalOcean."
            )
        running, limit = self._api.droplets(), account.get("droplet_limit")
        if limit is not None and sum(str(one["id"]) != own for one in running) >= limit:
            raise TritonupError(
                f"The account has {len(running)} of its {limit} droplets. Delete one, or ask for "
                "more at https://cloud.digitalocean.com/account/resource-limits."
            )
        used = f"{len(running)} of {limit or 'an unknown number of'} droplets are in use"
        if any(str(one.get("size_slug")).startswith("gpu-") for one in running):
            return f"{used}. The account has had GPU quota, but the API does not show how much"
        raise Doubt(
            f"{used}. The API does not show the GPU quota, and new accounts have none: look at "
            "https://cloud.digitalocean.com/account/resource-limits."
        )

    def size(self) -> str:
        offer = next((one for one in self._offer.every if one.in_stock), None)
        if offer is None:
            raise Doubt(self._offer.obstacle)
        return f"{offer.size} in {offer.region} costs {words.rate(offer.hourly_usd)}"

    def limits(self) -> str:
        identity = Identity(new_id(), self._stack.stack.project.name, self._stack.name)
        now, hourly = self._api.now(), self._offer.hourly_usd
        budget = self._settings.monthly_budget_usd

        def allow(ledger: Ledger) -> Ledger:
            """As in a month with no spend yet."""
            whole = MonthSpend((), now).allowance(ledger, "0", budget) if budget else None
            return replace(ledger, allowance=whole)

        plan = plan_droplet(
            self._settings, None, identity=identity, hourly_usd=hourly, now=now, allow=allow
        )
        line = limits_line(plan.ledger, now)
        if not self._settings.guard_token:
            raise Doubt(f"{line}, but without `guardToken` only `tritonup reap` enforces that.")
        return line
