"""What an instance of a SageMaker endpoint costs."""

import json
from contextlib import suppress
from dataclasses import dataclass

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tritonup.errors import SettingsError, suggest
from tritonup.targets.sagemaker.account import Account, advice
from tritonup.targets.sagemaker.price_table import US_EAST
from tritonup.targets.sagemaker.settings import SageMakerSettings

_CONFIG = Config(
    connect_timeout=5, read_timeout=20, retries={"mode": "standard", "max_attempts": 2}
)


@dataclass(frozen=True)
class Price:
    hourly_usd: float
    source: str
    """Where the figure comes from, in words for the user."""


def instance_price(account: Account, settings: SageMakerSettings) -> Price:
    """The price of one instance. The guard meters with it, so an unknown one is refused."""
    kind = settings.instance_type
    _require_known_type(account, kind)
    if settings.instance_hourly_usd:
        return Price(settings.instance_hourly_usd, "`instanceHourlyUsd`")
    try:
        if listed := _listed(account, kind):
            return Price(listed, "AWS's price list")
        cause = "AWS's price list does not have it, so the region may not offer it."
    except (BotoCoreError, ClientError) as error:
        cause = advice(error)
    # Other regions cost more, so the table would let the budget overrun there.
    if kind in US_EAST and account.region in ("us-east-1", "us-east-2"):
        return Price(US_EAST[kind], "tritonup's table, as AWS's price list gave none")
    raise SettingsError(
        f"The price of {kind} in {account.region} is unknown. {cause} If the type is right, look "
        "its hourly price up and run `pulumi config set instanceHourlyUsd PRICE`."
    )


def _require_known_type(account: Account, kind: str) -> None:
    api = account.client("sagemaker").meta.service_model
    known = api.shape_for("ProductionVariantInstanceType").enum
    if kind in known:
        return
    with suppress(BotoCoreError, ClientError):
        if _listed(account, kind):
            return  # It is newer than boto3.
    raise SettingsError(
        f"SageMaker has no instance type `{kind}` for endpoints.{suggest(kind, known)} Correct "
        "`instanceType`. If AWS has only just added it, upgrade boto3."
    )


def _listed(account: Account, kind: str) -> float | None:
    pricing = account.session.client("pricing", region_name="us-east-1", config=_CONFIG)
    wanted = {"instanceName": kind, "regionCode": account.region, "component": "Hosting"}
    pages = pricing.get_paginator("get_products").paginate(
        ServiceCode="AmazonSageMaker",
        Filters=[{"Type": "TERM_MATCH", "Field": k, "Value": v} for k, v in wanted.items()],
    )
    return max(
        (
            float(dimension["pricePerUnit"].get("USD", 0))
            for product in pages.search("PriceList")
            for term in json.loads(product).get("terms", {}).get("OnDemand", {}).values()
            for dimension in term["priceDimensions"].values()
        ),
        default=None,
    )
