import pytest

from tritonup.errors import SettingsError
from tritonup.settings import parse_settings
from tritonup.targets.digitalocean.offer import find_offer, require_region
from tritonup.targets.digitalocean.prices import DROPLET_SIZES

H100 = "gpu-h100x1-80gb"


def size(slug=H100, regions=("tor1",), **more):
    return {"slug": slug, "price_hourly": 5.0, "available": True, "regions": regions, **more}


def test_the_default_size_is_the_cheapest():
    cheapest = min(DROPLET_SIZES, key=lambda slug: DROPLET_SIZES[slug].hourly_usd)
    assert parse_settings({"target": "digitalocean"}).size == cheapest


def test_the_price_comes_from_the_api_and_else_from_the_dated_table():
    assert (
        "$5.00 an hour, $3,720 a month (from Dig" in find_offer(H100, "tor1", [size()]).price_line
    )
    assert (
        "$4.41 an hour, $3,281 a month (from a table of 2026"
        in find_offer(H100, "x", None).price_line
    )


def test_an_unknown_region_is_refused_with_those_that_have_the_size():
    require_region("fra1", ["fra1", "tor1"], H100, [size()])
    with pytest.raises(SettingsError, match=r"Did you mean `tor1`.* is offered in ams3"):
        require_region("tor2", ["ams3", "tor1"], H100, [size(regions=["ams3"])])


def test_the_image_follows_the_number_of_gpus():
    assert find_offer("gpu-l40sx1-48gb", "tor1", None).image == "gpu-h100x1-base"
    new = size("gpu-b300x8-2304gb", gpu_info={"count": 8})
    assert find_offer(new["slug"], "tor1", [new]).image == "gpu-h100x8-base"


@pytest.mark.parametrize(
    ("slug", "message"),
    [
        ("gpu-mi300x1-192gb", "has an AMD GPU"),
        ("gpu-new-amd", "has an AMD GPU"),
        ("s-1vcpu-1gb", "has no GPU"),
        ("gpu-h100x1", "No price is known.*Did you mean `gpu-h100x1-80gb`"),
    ],
)
def test_a_size_that_cannot_serve_is_refused(slug, message):
    with pytest.raises(SettingsError, match=message):
        find_offer(slug, "tor1", [size("gpu-new-amd", gpu_info={"model": "amd_mi400"})])


@pytest.mark.parametrize(
    ("listing", "advice"),
    [
        ([size(regions=["ams3"])], "`pulumi config set region ams3`"),
        ([size(available=False), size("gpu-l40sx1-48gb")], "one of: gpu-l40sx1-48gb in tor1"),
        ([size(regions=[])], "an account without quota"),
    ],
)
def test_a_lack_of_stock_comes_with_the_nearest_way_out(listing, advice):
    offer = find_offer(H100, "tor1", listing)
    assert not offer.in_stock
    assert advice in offer.obstacle
    assert offer.sold_out == ("without quota" not in advice)
