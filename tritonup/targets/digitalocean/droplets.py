"""Find, retag and delete the droplets of deployments."""

import calendar
import math
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from tritonup.guard.errors import ForeignError, GuardError, LedgerError
from tritonup.guard.ledger import HOUR, Identity, Ledger, Meter, stored_usd
from tritonup.targets.digitalocean import droplet_tags, month_tags
from tritonup.targets.digitalocean.api import (
    BadTokenError,
    DigitalOceanApi,
    DigitalOceanError,
    Json,
    ScopeError,
)
from tritonup.targets.digitalocean.droplet_tags import Ending

_NO_SUCH_DROPLET = 0


@dataclass(frozen=True)
class Droplet:
    """A droplet that has a deployment's tag."""

    id: int
    name: str
    status: str
    tags: tuple[str, ...]
    created: int
    hourly_usd: float
    addresses: tuple[str, ...]
    identity: Identity
    size: str = ""
    region: str = ""
    public_address: str = ""
    alone_since: int | None = None
    """When another droplet, which its ledger meters too, had deleted itself."""
    private_address: str = ""

    @classmethod
    def from_api(cls, content: Json, deployment_id: str | None = None) -> "Droplet | None":
        """`None` unless the droplet has this deployment's tag, or any deployment's."""
        tags = tuple(content.get("tags") or ())
        owners = droplet_tags.identities(tags)
        owners = [owner for owner in owners if deployment_id in (None, owner.deployment_id)]
        if not owners:
            return None
        networks = (content.get("networks") or {}).get("v4") or ()
        public = (one["ip_address"] for one in networks if one.get("type") == "public")
        private = (one["ip_address"] for one in networks if one.get("type") == "private")
        return cls(
            id=int(content["id"]),
            name=str(content.get("name", "")),
            status=str(content.get("status", "")),
            tags=tags,
            created=calendar.timegm(time.strptime(content["created_at"][:19], "%Y-%m-%dT%H:%M:%S")),
            hourly_usd=float((content.get("size") or {}).get("price_hourly") or 0),
            addresses=tuple(network["ip_address"] for network in networks),
            identity=owners[0],
            size=str(content.get("size_slug", "")),
            region=str((content.get("region") or {}).get("slug", "")),
            public_address=next(public, ""),
            private_address=next(private, ""),
        )

    @property
    def ledger(self) -> Ledger | None:
        """As the tags have it. Raises `LedgerError` if they do not read."""
        return droplet_tags.decode(self.identity, self.tags)

    @property
    def leases(self) -> dict[str, int]:
        return droplet_tags.leases_in(self.identity.deployment_id, self.tags)

    def at_own_price(self, meter: Meter) -> Meter:
        """Nothing says when the droplet became dearer, so that counts from as early as it can."""
        if self.alone_since is not None:
            return meter.at_rate(self.hourly_usd, self.alone_since)
        dearer = self.hourly_usd > meter.hourly_usd
        return meter.at_rate(self.hourly_usd, self.created) if dearer else meter

    def metered(self, ledger: Ledger) -> Ledger:
        """`ledger`, corrected where the cloud shows a dearer or an older droplet than it says.

        That follows a resize in the console, or version 1's `up` on a clock that ran ahead.
        """
        meter = self.at_own_price(ledger.meter)
        if self.created < ledger.started:
            unmetered = meter.hourly_usd * (ledger.started - self.created) / HOUR
            meter = replace(meter, accrued_usd=meter.accrued_usd + math.ceil(unmetered * 1e6) / 1e6)
        return replace(ledger, meter=meter, started=min(ledger.started, self.created))


def find(api: DigitalOceanApi, deployment_id: str | None = None) -> list[Droplet]:
    """The droplets of one deployment or of all, oldest first."""
    found = filter(None, (Droplet.from_api(one, deployment_id) for one in api.droplets()))
    return sorted(found, key=lambda droplet: (droplet.created, droplet.id))


def live(api: DigitalOceanApi, deployment_id: str) -> Droplet | None:
    """The deployment's newest droplet."""
    return next(reversed(belonging_to(api, deployment_id)), None)


def belonging_to(
    api: DigitalOceanApi, deployment_id: str, *, vouched: Collection[str] = ()
) -> list[Droplet]:
    """The droplets that `up` looks after, oldest first.

    Any tag with the deployment's id will do, or an id for which the Pulumi state has `vouched`,
    since `up` puts back the tags that are missing.
    """
    found = []
    for content in api.droplets():
        tags = tuple(content.get("tags") or ())
        whole = content | {"tags": [*tags, droplet_tags.deployment_tag(deployment_id)]}
        tagged = any(droplet_tags.belongs(tag, deployment_id) for tag in tags)
        if (tagged or str(content["id"]) in vouched) and (
            droplet := Droplet.from_api(whole, deployment_id)
        ):
            found.append(replace(droplet, tags=tags))
    return sorted(found, key=lambda droplet: (droplet.created, droplet.id))


def read(api: DigitalOceanApi, droplet_id: int, deployment_id: str) -> Droplet | None:
    """The droplet as it is now, or `None` if it is gone. Raises `ForeignError` without the tag."""
    content = api.droplet(droplet_id)
    if content is None:
        return None
    if droplet := Droplet.from_api(content, deployment_id):
        return with_history(api, droplet)
    tag = droplet_tags.deployment_tag(deployment_id)
    raise ForeignError(
        f"Droplet {droplet_id} lacks the tag `{tag}`, so tritonup will not delete it. "
        "Put the tag back, or delete the droplet in DigitalOcean's console."
    )


def with_history(api: DigitalOceanApi, droplet: Droplet) -> Droplet:
    """`droplet`, with `alone_since` if the other droplet of an unfinished replacement has gone."""
    deployment_id = droplet.identity.deployment_id
    with suppress(GuardError):  # Both are then metered, which errs on the safe side.
        ledger = droplet.ledger
        if ledger and 0 < stored_usd(droplet.hourly_usd) < ledger.meter.hourly_usd:
            ending = last_ending(api, deployment_id)
            other = ending and ending.droplet_id != droplet.id and ending.when > ledger.meter.since
            if ending and other and len(belonging_to(api, deployment_id)) == 1:
                return replace(droplet, alone_since=ending.when + ledger.margin)
    return droplet


def write_all(api: DigitalOceanApi, ledger: Ledger) -> None:
    """Put `ledger` on each droplet of the deployment, so that all their guards agree."""
    for droplet in belonging_to(api, ledger.identity.deployment_id):
        write(api, droplet, ledger)


def write(api: DigitalOceanApi, droplet: Droplet, ledger: Ledger) -> None:
    """Put `ledger` in the droplet's tags."""
    wanted = droplet_tags.encode(ledger, droplet.tags)
    for tag in wanted:
        if tag not in droplet.tags:
            api.tag_droplet(droplet.id, tag)
    for tag in droplet.tags:
        if tag not in wanted:
            try:
                api.delete_tag(tag)
            except ScopeError:
                return  # A superseded tag does no harm.


def delete(
    api: DigitalOceanApi,
    droplet_id: int,
    deployment_id: str,
    *,
    timeout: float = 300,
    vouched: bool = False,
) -> None:
    """Delete the droplet, and return once the cloud has lost it. Its month is then settled.

    It must have the deployment's tag, unless the Pulumi state has `vouched` for its id.
    """
    deadline = time.monotonic() + timeout
    asked, pause, last = -math.inf, 0.25, "it is still listed"
    if vouched:
        content = api.droplet(droplet_id)
        there, droplet = bool(content), Droplet.from_api(content or {}, deployment_id)
    else:
        there = bool(droplet := read(api, droplet_id, deployment_id))
    while there:
        if time.monotonic() > deadline:
            raise GuardError(
                f"DigitalOcean has not confirmed that droplet {droplet_id} is gone ({last}), so it "
                "may still bill. Try again, or delete it in DigitalOcean's console."
            )
        if time.monotonic() - asked > 30:
            try:
                api.delete_droplet(droplet_id)
                asked = time.monotonic()
            except DigitalOceanError as error:
                # A droplet that is being created, or is busy with another event, refuses for now.
                if error.status not in (409, 422):
                    raise
                last = str(error)
        time.sleep(pause)
        pause = min(pause * 2, 4)
        there = bool(api.droplet(droplet_id))  # It can lose its tags before it goes.
    with suppress(GuardError):  # Its whole hold then counts, until the next `up` closes it.
        if droplet and has_allowance(droplet) and is_last(api, droplet):
            settle(api, droplet, api.now())


def has_allowance(droplet: Droplet) -> bool:
    return bool(droplet.ledger and droplet.ledger.allowance)


def is_last(api: DigitalOceanApi, droplet: Droplet) -> bool:
    """Whether no other droplet is metered by its ledger."""
    return all(one.id == droplet.id for one in belonging_to(api, droplet.identity.deployment_id))


def settle(api: DigitalOceanApi, droplet: Droplet, when: float) -> None:
    """Enter in the stack's monthly record, if it has one, that the droplet bills until `when`."""
    with suppress(LedgerError):
        if (stored := droplet.ledger) and (record := month_tags.record_of(api, stored)):
            record.settle(replace(stored, meter=droplet.metered(stored).meter), when)


def sweep(
    api: DigitalOceanApi,
    deployment_id: str,
    *,
    keep: int | None = None,
    spare: Collection[int] = (),
) -> None:
    """Delete the deployment's droplets but for `keep` and `spare`. Without `keep`, its tags too."""
    for droplet in find(api, deployment_id):
        if keep is None or droplet.id not in (int(keep), *spare):
            delete(api, droplet.id, deployment_id)
    if keep is None:
        # The shortest goes last, since it shows a `destroy` that is repeated the right team.
        for tag in sorted(api.tags(), key=len, reverse=True):
            if droplet_tags.belongs(tag, deployment_id):
                api.delete_tag(tag)


def paused(api: DigitalOceanApi, deployment_id: str) -> Ledger | None:
    """The ledger that `up` left when it deleted the last droplet and got no new one."""
    try:
        return droplet_tags.paused(deployment_id, api.tags())
    except ScopeError:
        return None


def last_ending(api: DigitalOceanApi, deployment_id: str) -> Ending | None:
    """The latest report that a droplet of the deployment left, if the token may read it."""
    try:
        endings = droplet_tags.endings(deployment_id, api.tags())
    except ScopeError:
        return None
    return endings[-1] if endings else None


def may_create_tags(api: DigitalOceanApi) -> bool:
    """The API checks the scope before the name, so a name that it refuses tells, and makes none."""
    try:
        api.create_tag("")
    except ScopeError:
        return False
    except DigitalOceanError as error:
        if error.status not in (400, 422):
            raise
    return True


def check_guard_token(api: DigitalOceanApi, *, monthly: bool = False) -> None:
    """Raise `GuardError` unless the token is valid and has every scope that the guard needs.

    The API does not list a token's scopes. But it checks the scope before it looks for the
    droplet, so calls on one that cannot exist tell them.
    """
    probes: dict[str, Callable[[], object]] = {
        "droplet:read": lambda: api.droplet(_NO_SUCH_DROPLET),
        "droplet:delete": lambda: api.delete_droplet(_NO_SUCH_DROPLET),
        # Without it a droplet's tags, which hold its limits, read as empty.
        "tag:read": lambda: api.call("GET", "/v2/tags?per_page=1"),
    }
    again, lacking = "then run `pulumi config set --secret guardToken`.", []
    for scope, probe in probes.items():
        try:
            probe()
        except BadTokenError:
            raise GuardError(
                "DigitalOcean does not accept `guardToken`: it is mistyped, expired or revoked. "
                f"Make a new token, {again}"
            ) from None
        except ScopeError:
            lacking.append(f"the scope {scope}")
        except DigitalOceanError as error:
            if error.status not in (400, 404, 422):
                raise
    if lacking:
        raise GuardError(
            f"`guardToken` lacks {' and '.join(lacking)}, so the droplet could not delete itself. "
            f"Make a token with the scopes {', '.join(probes)} and tag:create, {again}"
        )
    if monthly and not may_create_tags(api):
        raise GuardError(
            "`guardToken` lacks the scope tag:create, so the droplet could not give back the rest "
            f"of `monthlyBudgetUsd` when it ends. Make a token with that scope as well, {again}"
        )
