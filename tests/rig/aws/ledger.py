"""The stand-in's one endpoint, and the guard's ledger in its tags."""

from dataclasses import replace

from tritonup.guard.ledger import HOUR, Meter
from tritonup.targets.sagemaker.guard import endpoint_tags


def endpoint(cloud):
    (only,) = cloud.sagemaker.endpoints.values()
    return only


def ledger(cloud):
    return endpoint_tags.decode(endpoint(cloud).tags)


def spend(cloud, usd):
    meter = ledger(cloud).meter
    endpoint(cloud).tags |= endpoint_tags.encode_meter(Meter(usd, meter.hourly_usd, meter.since))


def age(live, seconds):
    """Give the endpoint the spend and the leases that it would have `seconds` from now.

    Its start stays, since a monthly record knows a ledger by that.
    """
    meter, leases = endpoint_tags.decode(live.tags).meter, endpoint_tags.lease_ends(live.tags)
    accrued = meter.accrued_usd + meter.hourly_usd * seconds / HOUR
    live.tags |= endpoint_tags.encode_meter(replace(meter, accrued_usd=accrued))
    live.tags |= {endpoint_tags.LEASE + job: str(int(end - seconds)) for job, end in leases.items()}
    live.modified -= seconds
