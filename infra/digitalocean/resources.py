"""The dynamic resources around a droplet. The providers' import paths are in users' state."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pulumi import dynamic

from infra.digitalocean.account import api_for, remove_all
from infra.dynamic import Props, Provider, changed, plain_errors, report
from provisioning import hostkey, watchdog
from provisioning.connection import Access, HostUnreachableError, connect
from provisioning.credentials import KeyPair
from provisioning.glance import glance
from tritonup.errors import DeployError, TritonupError
from tritonup.guard import droplets
from tritonup.guard.digitalocean import Api, ApiError
from tritonup.guard.droplet_tags import deployment_tag
from tritonup.guard.ledger import new_id

_ARMS_AGAIN_ON = ("guardToken", "notifyUrl", "apiUrl", "watchdog", "armed")
_ARMING_SECONDS = 600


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

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        exists = True
        with suppress(TritonupError):  # An error here would block `destroy`.
            try:
                api_for(props.get("account")).call("GET", f"/v2/tags/{deployment_tag(id_)}")
            except ApiError as error:
                exists = error.status != 404
        return dynamic.ReadResult(id_, {**props, "exists": exists})

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=bool(changed(_olds, _news, ("account", "exists"))))

    @plain_errors
    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        api_for(_news.get("account")).create_tag(deployment_tag(_id))
        return dynamic.UpdateResult(_news)

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        remove_all(api_for(_props.get("account")), _id)


class Rental(dynamic.Resource, module="tritonup", name="Rental"):
    """An id that lasts for as long as the deployment has a droplet, and is new for the next."""


class RentalProvider(Provider):
    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(new_id(), props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        replaces = [] if _news.get("running") else ["running"]
        return dynamic.DiffResult(changes=bool(replaces), replaces=replaces)


class DropletGuard(dynamic.Resource, module="tritonup", name="DropletGuard"):
    """The first login to a droplet: it swaps the host key and arms the cost guard."""


class DropletGuardProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        api = api_for(props.get("account"))
        droplet_id, deployment_id = int(props["dropletId"]), props["deploymentId"]
        with ThreadPoolExecutor(1) as pool:
            # Pulumi's provider repeats a create that got no answer, which can rent a second
            # droplet. That one must go whatever becomes of this one.
            sweeping = pool.submit(droplets.sweep, api, deployment_id, keep=droplet_id)
            try:
                _guard_new_droplet(props)
            except Exception as error:
                outcome = _give_up(api, droplet_id, deployment_id)
                raise DeployError(f"{error}\n{outcome}") from None
        try:
            sweeping.result()
        except TritonupError as error:
            raise DeployError(
                f"Could not make sure that droplet {droplet_id} is the deployment's only one. "
                f"{error}\nRun `pulumi up` again, or `pulumi destroy`."
            ) from None
        return dynamic.CreateResult(str(droplet_id), props)

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Notices a guard that was stopped or removed. An error here would block `destroy`."""
        if props.get("guardToken"):
            with suppress(TritonupError):
                armed = glance(Access.from_props(props["access"])).armed
                return dynamic.ReadResult(id_, {**props, "armed": armed})
        return dynamic.ReadResult(id_, props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        replaces = changed(_olds, _news, ["dropletId"])
        updates = changed(_olds, _news, (*_ARMS_AGAIN_ON, "access", "account"))
        return dynamic.DiffResult(changes=bool(replaces or updates), replaces=replaces)

    @plain_errors
    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        if changed(_olds, _news, _ARMS_AGAIN_ON):
            _arm(Access.from_props(_news["access"]), _news)
        return dynamic.UpdateResult(_news)


def _guard_new_droplet(props: Props) -> None:
    """A link that breaks, or a host that reboots, is no reason to lose a scarce GPU."""
    _say("Waiting for the droplet to take SSH connections")
    lasting = KeyPair(props["hostPrivateKey"], props["access"]["hostKeys"][0])
    access, one_use = Access.from_props(props["access"]), props["oneUseKey"]
    deadline = time.monotonic() + _ARMING_SECONDS
    while True:
        try:
            wait = deadline - time.monotonic()
            settled = hostkey.settle(
                access, one_use=one_use, lasting=lasting, wait=wait, report=_say
            )
            return _arm(settled, props)
        except HostUnreachableError:
            if time.monotonic() >= deadline:
                raise
            _say("The connection was lost, so arming starts again")
            time.sleep(1)


def _give_up(api: Api, droplet_id: int, deployment_id: str) -> str:
    """Delete a droplet that has no guard, and return a sentence on how that went."""
    _say("Deleting the droplet, since it could not be guarded")
    try:
        droplets.delete(api, droplet_id, deployment_id)
    except TritonupError as refusal:
        return (
            f"Droplet {droplet_id} has no guard and STILL BILLS, since deleting it failed too: "
            f"{refusal}\nRun `pulumi destroy`, or `pulumi up` to guard it."
        )
    return (
        "The droplet was deleted, so that it cannot bill unguarded. "
        "`pulumi up` tries again with a new one."
    )


def _say(message: str) -> None:
    # This process outlives a `pulumi` that is killed, and then still arms or deletes the droplet.
    with suppress(OSError):
        report(message)


def _arm(access: Access, props: Props) -> None:
    with connect(access, wait=60, report=_say) as remote:
        if not props.get("guardToken"):
            watchdog.disarm(remote)
            return
        _say("Arming the cost guard")
        watchdog.arm(
            remote,
            droplet_id=int(props["dropletId"]),
            deployment_id=props["deploymentId"],
            token=props["guardToken"],
            api_url=props["apiUrl"],
            notify_url=props.get("notifyUrl") or None,
        )
