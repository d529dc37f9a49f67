"""What a size costs and whether it can be had, from DigitalOcean's list of sizes. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tritonup.errors import SettingsError, suggest
from tritonup.guard import words
from tritonup.targets.digitalocean.creating import Choice
from tritonup.targets.digitalocean.prices import DROPLET_SIZES, HOURS_A_MONTH, PRICES_DATED

Listing = Sequence[Mapping[str, Any]]

_QUOTA = (
    'If DigitalOcean answers "will exceed your GPU limit", the account has no GPU quota left. New '
    "accounts have none, and the API does not show it: ask for GPU Droplets at "
    "https://cloud.digitalocean.com/account/resource-limits, then run `pulumi up` again."
)


@dataclass(frozen=True)
class Offer:
    """A size in a region."""

    hourly_usd: float
    image: str
    price_line: str
    obstacle: str
    """Why a create is most likely to be refused."""
    in_stock: bool
    sold_out: bool = False
    """Out of stock by a list that shows other GPUs. Some accounts never see any stock."""
    size: str = ""
    region: str = ""
    alternatives: tuple["Offer", ...] = ()
    """To try in this order where this one has no stock."""
    too_dear: tuple[str, ...] = ()
    """The sizes that `maxHourlyUsd` leaves out."""

    @property
    def choice(self) -> Choice:
        return Choice(self.size, self.region, self.image, self.hourly_usd)

    @property
    def every(self) -> tuple["Offer", ...]:
        return self, *self.alternatives

    @property
    def lines(self) -> list[str]:
        """For a preview."""
        lines = [self.price_line]
        if self.alternatives:
            others = (
                f"{one.size} in {one.region} at {words.rate(one.hourly_usd)}"
                for one in self.alternatives
            )
            lines.append(
                f"If it has no stock, `up` tries {', then '.join(others)}. The figures below are "
                "for the first choice, and the budgets count the price of what is rented."
            )
        if self.too_dear:
            lines.append(f"`maxHourlyUsd` leaves out {' and '.join(self.too_dear)}.")
        return lines


def require_nvidia(size: str) -> None:
    """Refuse a size whose name shows that NVIDIA's images cannot run on it."""
    choices = f"Choose one of {', '.join(DROPLET_SIZES)}."
    if size.startswith("gpu-mi"):
        raise SettingsError(f"`{size}` has an AMD GPU, and Triton's images need NVIDIA. {choices}")
    if not size.startswith("gpu-"):
        raise SettingsError(f"`{size}` has no GPU.{suggest(size, DROPLET_SIZES)} {choices}")


def require_region(region: str, regions: Sequence[str], size: str, listing: Listing | None) -> None:
    """Refuse a region that is not among DigitalOcean's `regions`."""
    if region in regions:
        return
    listed = [item["regions"] for item in listing or () if item["slug"] == size]
    known = DROPLET_SIZES.get(size)
    places = next(filter(None, (*listed, known and known.regions)), None)
    choices = f"{size} is offered in {', '.join(places)}" if places else ", ".join(regions)
    raise SettingsError(
        f"DigitalOcean has no region `{region}`.{suggest(region, regions)} "
        f"Set `region` to one of its slugs: {choices}."
    )


def find_offers(
    sizes: Sequence[str], regions: Sequence[str], listing: Listing | None, most_usd: float | None
) -> Offer:
    """The first choice, with the others as its alternatives: each size in every region in turn."""
    offers = [find_offer(size, region, listing) for size in sizes for region in regions]
    within = [one for one in offers if most_usd is None or one.hourly_usd <= most_usd]
    if not within:
        cheapest = min(offers, key=lambda one: one.hourly_usd)
        raise SettingsError(
            f"`maxHourlyUsd` is {words.rate(most_usd or 0)}, and {cheapest.size} costs "
            f"{words.rate(cheapest.hourly_usd)}. Raise it, or add a cheaper size to `size`."
        )
    too_dear = dict.fromkeys(one.size for one in offers if one not in within)
    return replace(within[0], alternatives=tuple(within[1:]), too_dear=tuple(too_dear))


def find_offer(size: str, region: str, listing: Listing | None) -> Offer:
    """`listing` is `None` when the API could not be asked."""
    require_nvidia(size)
    listed = next((item for item in listing or () if item["slug"] == size), None)
    known = DROPLET_SIZES.get(size)
    gpu = (listed or {}).get("gpu_info") or {}
    if str(gpu.get("model", "")).lower().startswith("amd"):
        raise SettingsError(f"`{size}` has an AMD GPU, and Triton's images need NVIDIA.")
    if listed and listed.get("price_hourly"):
        hourly, source = float(listed["price_hourly"]), "DigitalOcean's API"
    elif known:
        hourly, source = known.hourly_usd, f"a table of {PRICES_DATED}, as the API gave no price"
    else:
        slugs = {*DROPLET_SIZES, *(item["slug"] for item in listing or ())}
        raise SettingsError(
            f"No price is known for the size `{size}`, so its cost could not be capped."
            f"{suggest(size, slugs)} `doctl compute size list` shows the sizes."
        )
    count = gpu.get("count") or (known.count if known else 1)
    regions = list(listed.get("regions") or ()) if listed and listed.get("available") else []
    in_stock = not listed or region in regions
    return Offer(
        hourly_usd=hourly,
        # One image serves every single-GPU size, whatever its name says.
        image="gpu-h100x8-base" if count > 1 else "gpu-h100x1-base",
        price_line=f"Price: {size} in {region} costs ${hourly:,.2f} an hour, "
        f"${hourly * HOURS_A_MONTH:,.0f} a month (from {source}).",
        obstacle=_QUOTA if in_stock else _no_stock(size, region, regions, listing or ()),
        in_stock=in_stock,
        sold_out=not in_stock and bool(regions or _in_stock(listing or ())),
        size=size,
        region=region,
    )


def _in_stock(listing: Listing) -> list[str]:
    return [
        f"{item['slug']} in {', '.join(item['regions'])}"
        for item in listing
        if item["slug"] in DROPLET_SIZES and item.get("available") and item.get("regions")
    ]


def _no_stock(size: str, region: str, regions: list[str], listing: Listing) -> str:
    start = f"DigitalOcean lists no stock of {size} in {region}, so it may refuse the droplet."
    if regions:
        return (
            f"{start} It has some in {', '.join(regions)}: `pulumi config set region {regions[0]}`."
        )
    if others := _in_stock(listing):
        return f"{start} Try later, or set `size` and `region` to one of: {'; '.join(others)}."
    return (
        f"{start} It lists no NVIDIA GPU anywhere, as it may for an account without quota. {_QUOTA}"
    )
