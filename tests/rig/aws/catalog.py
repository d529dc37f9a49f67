"""The Price List and Service Quotas APIs, for SageMaker."""

import json

SERVICES = ("pricing", "servicequotas")
PRICES = {
    ("us-east-1", "ml.g4dn.xlarge"): 0.736,
    ("us-east-1", "ml.g4dn.2xlarge"): 0.94,
    ("us-east-1", "ml.g5.xlarge"): 1.408,
}


class Catalog:
    def __init__(self, cloud):
        self._cloud = cloud

    def GetProducts(self, call, arguments):
        wanted = {one["Field"]: one["Value"] for one in arguments.get("Filters", ())}
        products = []
        for (region, kind), usd in self._cloud.prices.items():
            # One type is sold for several uses, not all at the same price.
            for component, price in (("Training", usd * 1.1), ("Hosting", usd)):
                attributes = {"regionCode": region, "instanceName": kind, "component": component}
                hourly = {"unit": "Hrs", "pricePerUnit": {"USD": f"{price:.10f}"}}
                terms = {"OnDemand": {"A.B": {"priceDimensions": {"A.B.C": hourly}}}}
                if wanted.items() <= attributes.items():
                    products.append({"product": {"attributes": attributes}, "terms": terms})
        ours = arguments["ServiceCode"] == "AmazonSageMaker"
        return {"FormatVersion": "aws_v1", "PriceList": [json.dumps(p) for p in products if ours]}

    def ListServiceQuotas(self, call, arguments):
        others = {f"ml.x{number}.large for training job usage": 0 for number in range(150)}
        own = {f"{k} for endpoint usage": v for k, v in self._cloud.sagemaker.quotas.items()}
        quotas = [{"QuotaName": name, "Value": value} for name, value in (others | own).items()]
        start = int(arguments.get("NextToken", 0))
        end = start + arguments.get("MaxResults", 5)
        return {"Quotas": quotas[start:end], **({"NextToken": str(end)} if quotas[end:] else {})}
