"""The dynamic resources around a droplet. The providers' import paths are in users' state."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pulumi import dynamic

from infra.digitalocean.account import api_for, remove_all
from infra.digitalocean.machine import say
from infra.digitalocean.team import require_team, sees_tag
from infra.dynamic import Props, Provider, changed, plain_errors
from infra.host_resources import no_answer
from provisioning import hostkey, watchdog
from provisioning.connection import Access, HostUnreachableError, connect
from provisioning.credentials import KeyPair
from provisioning.host_status import host_status
from tritonup.errors import DeployError, TritonupError
from tritonup.guard.ledger import new_id
from tritonup.retry import attempts
from tritonup.targets.digitalocean import TARGET, droplets, month, renting
from tritonup.targets.digitalocean.api import DigitalOceanError
from tritonup.targets.digitalocean.droplet_tags import deployment_tag, ledger_in

_ARMS_AGAIN_ON = ("guardToken", "notifyUrl", "apiUrl", "watchdog", "armed")
# A new droplet can turn every SSH command away for ten minutes.
_ARMING_SECONDS = 900


class DeploymentTag(dynamic.Resource, module="tritonup", name="DeploymentTag"):
    """The deployment's id, and the tag that carries it.

    Not a `digitalocean.Tag`: deleting that would take the tag off a stray droplet, which nothing
    could then find. This resource is deleted last, and deletes such droplets first.
    """


class DeploymentTagProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        deployment_id = new_id()
        api_for(props.get("account")).create_tag(deployment_tag(deployment_id))
        return dynamic.CreateResult(deployment_id, props)

    @plain_errors
    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Raises only for another team's token, which must stop `up`, `refresh` and `destroy`."""
        exists = True
        with suppress(DigitalOceanError):
            api = api_for(props.get("account"))
            require_team(api, id_)
            exists = sees_tag(api, id_)
        return dynamic.ReadResult(id_, {**props, "exists": exists})

    @plain_errors
    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        if changes := bool(changed(_olds, _news, ("account", "exists"))):
            require_team(api_for(_news.get("account")), _id)  # Before the update makes the tag.
        return dynamic.DiffResult(changes=changes)

    @plain_errors
    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        api_for(_news.get("account")).create_tag(deployment_tag(_id))
        return dynamic.UpdateResult(_news)

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        api = api_for(_props.get("account"))
        require_team(api, _id)
        remove_all(api, _id)


class Rental(dynamic.Resource, module="tritonup", name="Rental"):
    """An id that lasts for as long as the deployment has a droplet, and is new for the next."""


class RentalProvider(Provider):
    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(new_id(), props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        replaces = [] if _news.get("running") else ["running"]
        return dynamic.DiffResult(changes=bool(replaces), replaces=replaces)


class DropletGuard(dynamic.Resource, module="tritonup", name="DropletGuard"):
    """The first login to a droplet swaps its host key, and arms the cost guard with its limits."""


class DropletGuardProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        api = api_for(props.get("account"))
        droplet_id, deployment_id = int(props["dropletId"]), props["deploymentId"]
        with ThreadPoolExecutor(1) as pool:
            # A create that got no answer is repeated, which can rent a second droplet. That one
            # must go whatever becomes of this one.
            spare = [int(one) for one in props.get("dropletIds") or ()]
            sweeping = pool.submit(droplets.sweep, api, deployment_id, keep=droplet_id, spare=spare)
            try:
                _write_limits(props)
                _guard_new_droplet(props)
            except Exception as error:
                if props.get("guardedBefore"):
                    raise
                outcome = renting.give_up(api, droplet_id, deployment_id, say)
                raise DeployError(f"{error}\n{outcome}") from None
        try:
            sweeping.result()
        except TritonupError as error:
            raise DeployError(
                f"Could not make sure that droplet {droplet_id} is the deployment's only one. "
                f"{error}\nRun `pulumi up` again, or `pulumi destroy`."
            ) from None
        if not props.get("alone"):
            renting.end_pause(api, deployment_id)
        return dynamic.CreateResult(str(droplet_id), props)

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Notices a guard that was stopped or removed. An error here would block `destroy`."""
        with suppress(Exception):
            try:
                armed = host_status(Access.from_props(props["access"])).armed
            except HostUnreachableError:
                if api_for(props.get("account"), patience=0).droplet(int(id_)):
                    say(f"{no_answer(f'droplet {id_}')} `tritonup status` says more.")
            else:
                props = props | ({"armed": armed} if props.get("guardToken") else {})
        return dynamic.ReadResult(id_, props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        replaces = changed(_olds, _news, ["dropletId"])
        updates = changed(_olds, _news, (*_ARMS_AGAIN_ON, "access", "account"))
        changes = bool(replaces or updates or _news.get("retag"))
        return dynamic.DiffResult(changes=changes, replaces=replaces)

    @plain_errors
    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        _write_limits(_news)
        if changed(_olds, _news, _ARMS_AGAIN_ON):
            _arm(Access.from_props(_news["access"]), _news)
        return dynamic.UpdateResult(_news)

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        """In a state of version 1, this comes before the droplet's deletion."""
        with suppress(DigitalOceanError):  # One that is being replaced may hold an expired token.
            require_team(api_for(_props.get("account")), _props["deploymentId"])


def _guard_new_droplet(props: Props) -> None:
    """A link that breaks, or a host that reboots, is no reason to lose a scarce GPU."""
    lasting = KeyPair(props["hostPrivateKey"], props["access"]["hostKeys"][0])
    access, one_use = Access.from_props(props["access"]), props["oneUseKey"]
    deadline = time.monotonic() + _ARMING_SECONDS
    for attempt in attempts(HostUnreachableError, seconds=_ARMING_SECONDS):
        with attempt:
            if attempt.num > 1:
                say("The connection was lost, so the installation of the cost guard starts again")
            wait = deadline - time.monotonic()
            _arm(
                hostkey.settle(access, one_use=one_use, lasting=lasting, wait=wait, report=say),
                props,
            )


def _write_limits(props: Props) -> None:
    if props.get("retag"):
        ledger = ledger_in(props["tags"], props["deploymentId"])
        month.write_limits(api_for(props.get("account")), ledger)


def _arm(access: Access, props: Props) -> None:
    with connect(access, wait=60, report=say) as remote:
        if not props.get("guardToken"):
            watchdog.disarm(remote)
            return
        say("Installing the cost guard")
        watchdog.arm(
            remote,
            target=TARGET.name,
            server_id=int(props["dropletId"]),
            deployment_id=props["deploymentId"],
            token=props["guardToken"],
            api_url=props["apiUrl"],
            notify_url=props.get("notifyUrl") or None,
        )
