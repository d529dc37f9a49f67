"""The dynamic resources around a droplet. The providers' import paths are in users' state."""

from contextlib import suppress

from pulumi import dynamic

from infra.digitalocean.account import api_for, remove_all
from infra.dynamic import Props, Provider, changed, plain_errors, report
from provisioning import hostkey, watchdog
from provisioning.connection import Access, connect
from provisioning.credentials import KeyPair
from tritonup.errors import DeployError, TritonupError
from tritonup.guard import droplets
from tritonup.guard.digitalocean import ApiError
from tritonup.guard.droplet_tags import deployment_tag
from tritonup.guard.ledger import new_id

_ARMS_AGAIN_ON = ("guardToken", "notifyUrl", "apiUrl", "watchdog")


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


class DropletGuard(dynamic.Resource, module="tritonup", name="DropletGuard"):
    """The first login to a droplet: it swaps the host key and arms the cost guard."""


class DropletGuardProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        api = api_for(props.get("account"))
        droplet_id, deployment_id = int(props["dropletId"]), props["deploymentId"]
        try:
            report("Waiting for the droplet to take SSH connections")
            lasting = KeyPair(props["hostPrivateKey"], props["access"]["hostKeys"][0])
            access = Access.from_props(props["access"])
            _arm(
                hostkey.settle(access, one_use=props["oneUseKey"], lasting=lasting, report=report),
                props,
            )
        except Exception as error:
            report("Deleting the droplet, since it could not be guarded")
            try:
                droplets.delete(api, droplet_id, deployment_id)
            except TritonupError as refusal:
                raise DeployError(
                    f"{error}\nDroplet {droplet_id} has no guard and STILL BILLS, since deleting "
                    f"it failed too: {refusal}\nRun `pulumi destroy`."
                ) from None
            raise DeployError(
                f"{error}\nThe droplet was deleted, so that it cannot bill unguarded. "
                "`pulumi up` tries again with a new one."
            ) from None
        # Pulumi's provider repeats a create that got no answer, which can rent a second droplet.
        droplets.sweep(api, deployment_id, keep=droplet_id)
        return dynamic.CreateResult(str(droplet_id), props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        replaces = changed(_olds, _news, ["dropletId"])
        updates = changed(_olds, _news, (*_ARMS_AGAIN_ON, "access", "account"))
        return dynamic.DiffResult(changes=bool(replaces or updates), replaces=replaces)

    @plain_errors
    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        if changed(_olds, _news, _ARMS_AGAIN_ON):
            _arm(Access.from_props(_news["access"]), _news)
        return dynamic.UpdateResult(_news)


def _arm(access: Access, props: Props) -> None:
    with connect(access, wait=60, report=report) as remote:
        if not props.get("guardToken"):
            watchdog.disarm(remote)
            return
        report("Arming the cost guard")
        watchdog.arm(
            remote,
            droplet_id=int(props["dropletId"]),
            deployment_id=props["deploymentId"],
            token=props["guardToken"],
            api_url=props["apiUrl"],
            notify_url=props.get("notifyUrl") or None,
        )
