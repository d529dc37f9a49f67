"""What a front door costs, what `pulumi up` says of it, and what it refuses. Pure."""

from collections.abc import Mapping
from typing import Any

from tritonup.errors import SettingsError
from tritonup.guard import plan, words
from tritonup.guard.errors import MonthUsedError
from tritonup.guard.ledger import HOUR, Identity, new_id
from tritonup.guard.month_spend import MonthSpend
from tritonup.targets.digitalocean import month
from tritonup.targets.digitalocean.door_rentals import CHARGE
from tritonup.targets.digitalocean.offer import Listing, Offer
from tritonup.targets.digitalocean.plan import DROPLET_MARGIN_SECONDS
from tritonup.targets.digitalocean.settings import DigitalOceanSettings
from tritonup.wake.hours import AwakeHours
from tritonup.wake.terms import IDLE_SECONDS

VOLUME_USD_A_GIB = 0.10
_LEAST_MEGABYTES = 1024
_SYSTEM_GIB = 8
_WEEKS_A_MONTH = 31 / 7
_GUIDE = "`tritonup docs wake` lists its scopes."

Size = Mapping[str, Any]


def require_settings(settings: DigitalOceanSettings) -> None:
    if not settings.wake_on_request:
        if settings.awake:
            raise SettingsError(
                "`awake` needs `wakeOnRequest`, without which the GPU bills at all hours. Run "
                "`pulumi config set wakeOnRequest true`, or `pulumi config rm awake`."
            )
        return
    if settings.monthly_budget_usd is None:
        raise SettingsError(
            "`wakeOnRequest` rents GPUs while you are away, so it needs a cap for the month. Run "
            "`pulumi config set monthlyBudgetUsd 100`."
        )
    if not settings.wake_token:
        raise SettingsError(
            "`wakeOnRequest` needs a DigitalOcean token with which the front door rents GPUs. Make "
            f"one, and run `pulumi config set --secret wakeToken`. {_GUIDE}"
        )
    if not settings.guard_token:
        raise SettingsError(
            "`wakeOnRequest` needs `guardToken`, with which a GPU droplet deletes itself if the "
            "front door fails. Make one, and run `pulumi config set --secret guardToken`. "
            "`tritonup docs digitalocean` lists its scopes."
        )
    if len(settings.regions) > 1:
        raise SettingsError(
            "A front door reaches GPUs only in its own region, so `region` must name one. To have "
            "more choice there, list several in `size`."
        )


def disk_needed(release_bytes: int) -> float:
    """In GiB. During an update the door has two releases."""
    return _SYSTEM_GIB + 2 * release_bytes / 2**30


def cheapest_size(listing: Listing, region: str, release_bytes: int) -> Size:
    fitting = [
        one
        for one in listing
        if one.get("available") and region in one["regions"] and not one.get("gpu_info")
        if one["memory"] >= _LEAST_MEGABYTES and one["disk"] >= disk_needed(release_bytes)
    ]
    if not fitting:
        raise SettingsError(
            f"DigitalOcean has no ordinary droplet in {region} with 1 GB of memory and "
            f"{disk_needed(release_bytes):.0f} GB of disk, which the front door needs. Choose "
            "another `region`."
        )
    return min(fitting, key=lambda one: (one["price_monthly"], one["slug"]))


def require_disk(size: Size, release_bytes: int) -> None:
    if size["disk"] < disk_needed(release_bytes):
        raise SettingsError(
            f"The models have outgrown the front door's disk of {size['disk']} GB: it keeps two "
            f"releases, and so needs {disk_needed(release_bytes):.0f} GB. Resize the droplet and "
            "its disk in the console, which keeps its address, and run `pulumi up` again."
        )


def fixed_usd(settings: DigitalOceanSettings, size: Size) -> float:
    return round(float(size["price_monthly"]) + settings.wake_cache_gb * VOLUME_USD_A_GIB, 2)


def left_usd(settings: DigitalOceanSettings, spend: MonthSpend, fixed: float) -> float:
    """For GPUs. What a GPU that runs has reserved and not yet spent is left too."""
    uncharged = max(0, fixed - spend.charges.get(CHARGE, 0))
    return max(0, (settings.monthly_budget_usd or 0) - spend.spent_usd - uncharged)


def require_room(settings: DigitalOceanSettings, offer: Offer, fixed: float, now: float) -> None:
    """Refuse limits within which no wake could ever serve."""
    budget, price = settings.monthly_budget_usd or 0, offer.hourly_usd
    if budget - fixed <= month.minimum_usd(price):
        raise MonthUsedError(
            f"The front door and its storage cost {words.usd(fixed)} a month, which leaves no room "
            f"for a GPU in a `monthlyBudgetUsd` of {words.usd(budget)}. Raise it."
        )
    nobody, limits = Identity(new_id(), "", ""), plan.limits_in(settings)
    wake = plan.new_ledger(nobody, limits, price, price, DROPLET_MARGIN_SECONDS, now)
    plan.require_room(wake, now, None, new=True)


def preview_lines(
    settings: DigitalOceanSettings, size: Size, offer: Offer, spend: MonthSpend
) -> list[str]:
    budget, price, fixed = (
        settings.monthly_budget_usd or 0,
        offer.hourly_usd,
        fixed_usd(settings, size),
    )
    costs = f"Front door: {size['slug']} costs {words.usd(size['price_monthly'])} a month"
    if settings.wake_cache_gb:
        cache = words.usd(settings.wake_cache_gb * VOLUME_USD_A_GIB)
        costs += f", and the cache of {settings.wake_cache_gb} GiB {cache} a month"
    gpus = ", or else ".join(f"{one.size} at {words.rate(one.hourly_usd)}" for one in offer.every)
    limits, left = plan.limits_in(settings), left_usd(settings, spend, fixed)
    lines = [
        f"{costs}, until `pulumi destroy`.",
        f"GPU: a request wakes {gpus}. It is deleted after "
        f"{words.span(limits.idle_timeout or IDLE_SECONDS)} without a request.",
        f"Worst case: {words.usd(budget)} a month in all, before traffic and tax. This month, "
        f"{words.usd(left)} is left for the GPU, which is {words.span(left / price * HOUR)}.",
    ]
    each = [words.usd(limits.budget_usd)] if limits.budget_usd else []
    each += [words.span(limits.ttl)] if limits.ttl else []
    if each:
        lines.append(f"One wake ends after {' or '.join(each)}, even while it is in use.")
    if settings.awake:
        usd = AwakeHours.parse(settings.awake).hours_a_week * _WEEKS_A_MONTH * price
        short = ", so the budget will end them early" if usd > budget - fixed else ""
        lines.append(f"The `awake` hours cost about {words.usd(usd)} a month{short}.")
    return lines
