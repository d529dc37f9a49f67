"""The stand-in's one endpoint, and the guard's ledger in its tags."""

from tritonup.guard.ledger import Meter
from tritonup.targets.sagemaker.guard import endpoint_tags


def endpoint(cloud):
    (only,) = cloud.sagemaker.endpoints.values()
    return only


def ledger(cloud):
    return endpoint_tags.decode(endpoint(cloud).tags)


def spend(cloud, usd):
    meter = ledger(cloud).meter
    endpoint(cloud).tags |= endpoint_tags.encode_meter(Meter(usd, meter.hourly_usd, meter.since))
