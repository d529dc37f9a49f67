"""Droplets and endpoints in one shape, for the commands that look after both."""

import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass

from tritonup.guard import droplet_tags, droplets, endpoint_tags, policy
from tritonup.guard.digitalocean import Api, ApiError, ScopeError
from tritonup.guard.droplets import Droplet
from tritonup.guard.endpoints import Aws, AwsError, Endpoint
from tritonup.guard.errors import GuardError, LedgerError
from tritonup.guard.ledger import Identity, Ledger
from tritonup.guard.policy import Verdict


@dataclass(frozen=True)
class Observation:
    """A server as it is now. `blind_spots` says which of its limits could not be judged."""

    status: str
    stored: Ledger
    ledger: Ledger
    """`stored`, metered at what the cloud shows."""
    verdict: Verdict
    blind_spots: list[str]


class Server(ABC):
    """Something that bills by the hour and has a deployment's tags."""

    identity: Identity
    name: str
    """As in "droplet 123"."""
    started: float

    def now(self) -> float:
        """The cloud's time, by which its limits are judged. This computer's may be wrong."""
        return time.time()

    @abstractmethod
    def observe(self, now: float) -> Observation | None:
        """Read the tags again and apply the policy. `None` means confirmed gone."""

    @abstractmethod
    def record(self, seen: Observation) -> None:
        """Store a change of rate that was just observed."""

    @abstractmethod
    def write(self, ledger: Ledger) -> None:
        """Store new limits, which also calls off a teardown that is only waiting."""

    @abstractmethod
    def delete(self, cause: str, timeout: float) -> None:
        """Return once the cloud confirms that it is gone."""


class DropletServer(Server):
    def __init__(self, api: Api, droplet: Droplet) -> None:
        self.api, self.droplet = api, droplet
        self.identity, self.name = droplet.identity, f"droplet {droplet.id}"
        self.started = _started(droplet, droplet.created)

    @property
    def is_off(self) -> bool:
        return self.droplet.status == "off"

    def now(self) -> float:
        return self.api.now()

    def observe(self, now: float) -> Observation | None:
        droplet = droplets.read(self.api, self.droplet.id, self.identity.deployment_id)
        if droplet is None:
            return None
        self.droplet, stored = droplet, _required(droplet.ledger)
        ledger, blind_spots = droplet.metered(stored), []
        verdict = policy.decide(ledger, now)
        if not verdict.due and ledger.limits.monthly_limit_usd is not None:
            try:
                verdict = policy.decide(ledger, now, month_usd=self.api.month_to_date_usd())
            except ApiError as error:
                blind_spots.append(f"`monthlyLimitUsd` was not checked (billing:read). {error}")
        if not verdict.due and ledger.limits.idle_timeout is not None:
            # Only the droplet sees its idleness. It may have found it and failed to go.
            with suppress(ApiError):
                ending = droplets.last_ending(self.api, self.identity.deployment_id)
                if ending and (ending.droplet_id, ending.revision) == (droplet.id, stored.revision):
                    verdict = Verdict(True, ending.cause, ending.when, verdict.spent_usd)
        return Observation(droplet.status, stored, ledger, verdict, blind_spots)

    def record(self, seen: Observation) -> None:
        """Nothing to store: every reader derives it from the droplet's own price and age."""

    def write(self, ledger: Ledger) -> None:
        droplets.write_all(self.api, ledger)

    def delete(self, cause: str, timeout: float) -> None:
        droplets.delete(self.api, self.droplet.id, self.identity.deployment_id, timeout=timeout)


class EndpointServer(Server):
    def __init__(self, aws: Aws, endpoint: Endpoint, identity: Identity) -> None:
        self.aws, self.endpoint = aws, endpoint
        self.identity, self.name = identity, f"endpoint {endpoint.name}"
        self.started = _started(endpoint, endpoint.modified)

    def now(self) -> float:
        return self.aws.now()

    def observe(self, now: float) -> Observation | None:
        endpoint = self.aws.read(self.endpoint.name, self.identity.deployment_id)
        if endpoint is None:
            return None
        self.endpoint, stored = endpoint, _required(endpoint.ledger)
        ledger, blind_spots = endpoint.metered(stored, now), []
        last_used = month_usd = None
        if (idle_timeout := ledger.limits.idle_timeout) is not None:
            last_used = self.aws.last_used(endpoint, idle_timeout, now)
            if last_used is None:
                blind_spots.append("`idleTimeout` was not checked: CloudWatch did not answer.")
        if ledger.limits.monthly_limit_usd is not None:
            try:
                month_usd = self.aws.month_to_date_usd(endpoint)
            except AwsError as error:
                blind_spots.append(f"`monthlyLimitUsd` was not checked. {error}")
        verdict = policy.decide(ledger, now, last_used=last_used, month_usd=month_usd)
        if begun := endpoint.tags.get(endpoint_tags.TEARDOWN):
            verdict = Verdict(True, begun, int(now), verdict.spent_usd)
        return Observation(endpoint.status, stored, ledger, verdict, blind_spots)

    def record(self, seen: Observation) -> None:
        self.aws.tag(self.endpoint, endpoint_tags.encode_meter(seen.ledger.meter))

    def write(self, ledger: Ledger) -> None:
        limits = endpoint_tags.encode(ledger)[endpoint_tags.LIMITS]
        self.aws.tag(self.endpoint, {endpoint_tags.LIMITS: limits})
        self.aws.untag(self.endpoint, endpoint_tags.TEARDOWN)

    def delete(self, cause: str, timeout: float) -> None:
        # Should this process end before SageMaker lets go, the Lambda goes on from the mark.
        with suppress(AwsError):
            self.aws.tag(self.endpoint, {endpoint_tags.TEARDOWN: cause})
        self.aws.delete(self.endpoint.name, self.identity.deployment_id, timeout=timeout)

    def invocations(self) -> int:
        return self.aws.invocations(self.endpoint, self.started, self.now())


def find(cloud: Api | Aws) -> list[Server]:
    """Every deployment's servers, by their tags alone."""
    if isinstance(cloud, Api):
        found = droplets.find(cloud)
        if not found:
            _require_tags(cloud)
        return [DropletServer(cloud, droplet) for droplet in found]
    return [
        EndpointServer(cloud, endpoint, identity)
        for endpoint in cloud.tagged()
        if (identity := endpoint.identity)
    ]


def self_deleted(api: Api) -> list[tuple[Identity, droplet_tags.Ending]]:
    """The last report of each deployment whose reporting droplet the cloud confirms as gone."""
    tags = api.tags()
    return [
        (identity, ending)
        for identity in droplet_tags.identities(tags)
        for ending in droplet_tags.endings(identity.deployment_id, tags)[-1:]
        if api.droplet(ending.droplet_id) is None
    ]


def _require_tags(api: Api) -> None:
    try:
        api.call("GET", "/v2/tags?per_page=1")
    except ScopeError:
        raise GuardError(
            "The DigitalOcean token lacks the scope tag:read, without which no droplet shows whose "
            "it is. Make a token with the scopes that `tritonup docs reap` lists."
        ) from None


def _required(ledger: Ledger | None) -> Ledger:
    if ledger is None:
        raise LedgerError("Its tags hold no limits. `pulumi up` writes them again.")
    return ledger


def _started(resource: Droplet | Endpoint, otherwise: float) -> float:
    try:
        return _required(resource.ledger).started
    except LedgerError:
        return otherwise
