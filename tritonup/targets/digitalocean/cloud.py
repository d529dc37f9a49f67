"""A DigitalOcean team and its droplets, in the shape that the guard's commands take."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from os import environ

from tritonup.guard import leases, policy
from tritonup.guard.errors import ElsewhereError, GuardError, LedgerError
from tritonup.guard.health import NOT_WORKING, GuardHealth
from tritonup.guard.ledger import Identity, Ledger
from tritonup.guard.policy import Verdict
from tritonup.guard.servers import CloudAccount, Observation, PastServer, RentedServer, required
from tritonup.stack.guarded import GuardedStack
from tritonup.state import RecordedDeployment
from tritonup.targets.digitalocean import doors, droplet_leases, droplet_tags, droplets, month
from tritonup.targets.digitalocean.api import (
    TOKEN_VARIABLES,
    DigitalOceanApi,
    DigitalOceanError,
    ScopeError,
)
from tritonup.targets.digitalocean.droplet_tags import Ending
from tritonup.targets.digitalocean.droplets import Droplet
from tritonup.targets.digitalocean.guard_health import check_guard
from tritonup.targets.digitalocean.month_tags import TagStore
from tritonup.targets.digitalocean.untagged import shows_deployment


class Team(DigitalOceanApi, CloudAccount):
    owner = "the DigitalOcean token's team"

    @classmethod
    def find(
        cls, stack: GuardedStack | None, regions: Sequence[str], patience: float
    ) -> Mapping[Hashable, CloudAccount]:
        token = stack.config("digitalocean:token") if stack else None
        if not token and not any(map(environ.get, TOKEN_VARIABLES)):
            return {}
        url = stack.config("digitalocean:apiEndpoint") if stack else None
        team = cls.from_environment(token, url, patience=patience)
        return {(token, team.url): team}

    def servers(self) -> list[RentedServer]:
        return servers_of(self)

    def look_again(self, recorded: RecordedDeployment) -> list[RentedServer]:
        """Raises for a droplet that has lost the deployment's tag, since that one is not gone."""
        deployment_id, numbers = recorded.deployment_id, set(map(int, recorded.server_ids))
        if partly_tagged := droplets.live(self, deployment_id):
            numbers.add(partly_tagged.id)
        found = [droplets.read(self, number, deployment_id) for number in sorted(numbers)]
        if not any(found) and not shows_deployment(self, deployment_id):
            raise ElsewhereError(
                "The DigitalOcean token's team has no trace of it. Use a token of the team in "
                "which it was made; if you deleted all of it by hand, `pulumi destroy` says more."
            )
        return [DropletServer(self, droplet) for droplet in found if droplet]

    def month_store(self) -> TagStore:
        return TagStore(self)

    def halt_wakes(self, deployment_id: str, raised: float) -> bool:
        return doors.halt(self, deployment_id, raised)

    def lease_taken(self, job: str, deployment_id: str) -> float | None:
        ends = droplet_tags.leases_in(deployment_id, self.tags()).get(job)
        return None if ends is None else ends - leases.SECONDS

    def past_server(self, deployment_id: str) -> PastServer | None:
        if paused := droplets.paused(self, deployment_id):
            return PastServer(paused.meter.accrued_usd)
        ending = droplets.last_ending(self, deployment_id)
        return _past(ending) if ending else None

    def self_deleted(self) -> list[tuple[Identity, PastServer]]:
        return [(identity, _past(ending)) for identity, ending in self_deleted(self)]

    @classmethod
    def check_guard(cls, stack: GuardedStack, server_id: str) -> GuardHealth:
        return check_guard(stack, int(server_id))


class DropletServer(RentedServer):
    minimum_seconds = month.MINIMUM_SECONDS

    def __init__(self, api: DigitalOceanApi, droplet: Droplet) -> None:
        self.api, self.droplet = api, droplet
        self.identity, self.id, self.name = (
            droplet.identity,
            str(droplet.id),
            f"droplet {droplet.id}",
        )
        self.started = droplet.created
        with suppress(LedgerError):
            self.started = required(droplet.ledger).started

    @property
    def is_off(self) -> bool:
        return self.droplet.status == "off"

    def now(self) -> float:
        return self.api.now()

    def observe(self, now: float) -> Observation | None:
        droplet = droplets.read(self.api, self.droplet.id, self.identity.deployment_id)
        if droplet is None:
            return None
        self.droplet, stored = droplet, required(droplet.ledger)
        ledger, blind_spots = droplet.metered(stored), []
        verdict = policy.decide(ledger, now, leases=droplet.leases)
        if not verdict.due and ledger.limits.monthly_limit_usd is not None:
            try:
                verdict = policy.decide(ledger, now, month_usd=self.api.month_to_date_usd())
            except DigitalOceanError as error:
                blind_spots.append(f"`monthlyLimitUsd` was not checked (billing:read). {error}")
        if not verdict.due and ledger.limits.idle_timeout is not None:
            # Only the droplet sees its idleness. It may have found it and failed to go.
            with suppress(DigitalOceanError):
                ending = droplets.last_ending(self.api, self.identity.deployment_id)
                if ending and (ending.droplet_id, ending.revision) == (droplet.id, stored.revision):
                    verdict = Verdict(True, ending.cause, ending.when, verdict.spent_usd)
        return Observation(droplet.status, stored, ledger, verdict, blind_spots)

    def write(self, ledger: Ledger) -> None:
        month.write_limits(self.api, ledger)

    def delete(self, cause: str, timeout: float) -> None:
        droplets.delete(self.api, self.droplet.id, self.identity.deployment_id, timeout=timeout)

    def leases(self) -> dict[str, int]:
        return self.droplet.leases

    def renew_lease(self, job: str) -> bool:
        return droplet_leases.renew(self.api, self.identity.deployment_id, job)

    def drop_lease(self, job: str) -> None:
        droplet_leases.drop(self.api, self.identity.deployment_id, job)

    def check_guard(self, stack: GuardedStack | None) -> GuardHealth:
        if self.is_off:
            return GuardHealth(
                NOT_WORKING,
                "The droplet is off. It still bills, and cannot delete itself: power it on, "
                "schedule `tritonup reap`, or run `pulumi destroy`.",
            )
        if stack and stack.holds(self.identity):
            return check_guard(stack, self.droplet.id)
        return super().check_guard(stack)


def servers_of(api: DigitalOceanApi) -> list[RentedServer]:
    found = droplets.find(api)
    if not found:
        _require_tags(api)
    return [DropletServer(api, droplet) for droplet in found]


def self_deleted(api: DigitalOceanApi) -> list[tuple[Identity, Ending]]:
    """The last report of each deployment whose reporting droplet the cloud confirms as gone."""
    tags = api.tags()
    return [
        (identity, ending)
        for identity in droplet_tags.identities(tags)
        for ending in droplet_tags.endings(identity.deployment_id, tags)[-1:]
        if api.droplet(ending.droplet_id) is None
    ]


def _require_tags(api: DigitalOceanApi) -> None:
    try:
        api.call("GET", "/v2/tags?per_page=1")
    except ScopeError:
        raise GuardError(
            "The DigitalOcean token lacks the scope tag:read, without which no droplet shows whose "
            "it is. Make a token with the scopes that `tritonup docs reap` lists."
        ) from None


def _past(ending: Ending) -> PastServer:
    number = str(ending.droplet_id)
    return PastServer(ending.spent_usd, number, f"droplet {number}", ending.cause, ending.when)
