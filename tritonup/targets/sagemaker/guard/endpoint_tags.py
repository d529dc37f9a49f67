"""A ledger in the tags of a SageMaker endpoint.

Each writer has tags of its own, so that none undoes another's work: `up` and `extend` write the
limits and prices, whoever observes the instances writes the meter, and each job its own lease.
"""

import re
from collections.abc import Mapping

from tritonup.guard import leases, records
from tritonup.guard.ledger import ID_PATTERN, Identity, Ledger, Meter

PREFIX = "tritonup:"
DEPLOYMENT = "tritonup:deployment"
PROJECT = "tritonup:project"
STACK = "tritonup:stack"
LIMITS = "tritonup:limits"
METER = "tritonup:meter"
PRICE = "tritonup:price:"  # Followed by an instance type.
TOLD = "tritonup:told"  # The notices that were sent and still apply.
TEARDOWN = "tritonup:teardown"  # The cause of a teardown that has begun.
LEASE = "tritonup:lease:"  # Followed by a job's id.
MONTH_REGION = "tritonup:month-region"  # Where the stack's monthly record is.
# How far `up` got, since a program cannot read its own state. Without this tag, the state may lack
# the endpoint. Its last value is the name of the config that was proved.
PROGRESS = "tritonup-rollout"

Tags = Mapping[str, str]


def identity_tags(identity: Identity) -> dict[str, str]:
    """The tags for every resource of a deployment."""
    return {DEPLOYMENT: identity.deployment_id, PROJECT: identity.project, STACK: identity.stack}


def identity(tags: Tags) -> Identity | None:
    if not re.fullmatch(ID_PATTERN, tags.get(DEPLOYMENT, "")):
        return None
    return Identity(tags[DEPLOYMENT], tags.get(PROJECT, ""), tags.get(STACK, ""))


def encode(ledger: Ledger) -> dict[str, str]:
    limits = {LIMITS: records.write(records.terms_fields(ledger))}
    return identity_tags(ledger.identity) | limits | encode_meter(ledger.meter)


def encode_meter(meter: Meter) -> dict[str, str]:
    return {METER: records.write(records.meter_fields(meter))}


def decode(tags: Tags) -> Ledger | None:
    """The ledger, or `None` without any. Raises `LedgerError` if it does not read."""
    owner = identity(tags)
    if owner is None or not tags.keys() & {LIMITS, METER}:
        return None
    fields = records.read(tags.get(LIMITS, "")) | records.read(tags.get(METER, ""))
    return records.ledger_from(owner, fields)


def encode_price(instance_type: str, hourly_usd: float) -> dict[str, str]:
    return {PRICE + instance_type: records.write({"h": records.micro(hourly_usd)})}


def prices(tags: Tags) -> dict[str, float]:
    """The hourly price of one instance of each type that the deployment has asked for."""
    fields = {key: records.read(text) for key, text in tags.items() if key.startswith(PRICE)}
    return {key.removeprefix(PRICE): one["h"] / 1e6 for key, one in fields.items() if "h" in one}


def encode_lease(job: str, now: float) -> dict[str, str]:
    return {LEASE + job: str(int(now) + leases.SECONDS)}


def lease_ends(tags: Tags) -> dict[str, int]:
    """A lease that does not read has ended."""
    found = {key.removeprefix(LEASE): text for key, text in tags.items() if key.startswith(LEASE)}
    return {job: int(text) if text.isdecimal() else 0 for job, text in found.items()}
