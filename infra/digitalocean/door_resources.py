"""A front door's droplet and volume. The providers' import paths are in users' state."""

import time
from contextlib import suppress
from typing import Any

import pulumi
from pulumi import dynamic

from infra.digitalocean.account import api_for
from infra.digitalocean.machine import say
from infra.digitalocean.team import require_team
from infra.dynamic import Props, Provider, changed, plain_errors
from provisioning import credentials, hostkey
from provisioning.connection import Access
from tritonup.errors import DeployError, TritonupError
from tritonup.targets.digitalocean import doors, droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi
from tritonup.targets.digitalocean.doors import Door

_ACTIVE_SECONDS = 600


class DoorTag(dynamic.Resource, module="tritonup", name="DoorTag"):
    """The tag by which firewalls know the door. It goes last, with all that is left of one."""


class DoorTagProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        tag = doors.tag(props["deploymentId"])
        api_for(props.get("account")).create_tag(tag)
        return dynamic.CreateResult(tag, props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=bool(changed(_olds, _news, ["account"])))

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_news)

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        api = _in_its_team(_props)
        doors.close(api, _props["deploymentId"])
        doors.remove_leftovers(api, _props["deploymentId"])


class DoorDroplet(dynamic.Resource, module="tritonup", name="DoorDroplet"):
    """The small droplet that has the stack's address."""

    address: pulumi.Output[str]
    privateAddress: pulumi.Output[str]
    hostKey: pulumi.Output[str]
    vpc: pulumi.Output[str]

    def __init__(self, name: str, props: dict[str, Any], opts: pulumi.ResourceOptions) -> None:
        outputs = dict.fromkeys(("address", "privateAddress", "hostKey", "vpc"))
        super().__init__(DoorDropletProvider(), name, {**outputs, **props}, opts)


class DoorDropletProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        api, deployment_id = api_for(props.get("account")), props["deploymentId"]
        doors.close(api, deployment_id)  # One that the state lacks has a host key nobody knows.
        one_use, lasting = credentials.new_key_pair(), credentials.new_key_pair()
        body = {
            **{key: props[key] for key in ("name", "size", "region")},
            "image": doors.IMAGE,
            "ssh_keys": [props["keyFingerprint"]],
            "tags": [doors.tag(deployment_id)],
            "user_data": hostkey.user_data(one_use),
        }
        try:
            door_id = int(api.create_droplet(body)["id"])
            say(f"Waiting for the front door, droplet {door_id}, to start")
            door = _once_active(api, door_id)
            access = Access(door.public_address, private_key=props["privateKey"])
            hostkey.settle(access, one_use=one_use.public, lasting=lasting, report=say)
        except TritonupError as error:
            with suppress(TritonupError):  # The next `up` or `destroy` finds it by its tag.
                for made in doors.find(api, deployment_id):
                    droplets.delete(api, made.id, deployment_id, vouched=True)
            raise DeployError(f"Could not make the front door. {error}") from None
        outs = {"address": door.public_address, "privateAddress": door.private_address}
        outs |= {"hostKey": lasting.public, "vpc": door.vpc}
        return dynamic.CreateResult(str(door.id), props | outs)

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        with suppress(TritonupError):  # Without proof that it is gone, the state stays.
            api = api_for(props.get("account"))
            if not (content := api.droplet(int(id_))):
                require_team(api, props["deploymentId"])
                return dynamic.ReadResult("", {})
            if content["status"] == "off":
                say(f"Warning: The front door, droplet {id_}, is off. Power it on in the console.")
        return dynamic.ReadResult(id_, props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        replaces = changed(_olds, _news, ["region"])
        changes = bool(replaces or changed(_olds, _news, ["account"]))
        return dynamic.DiffResult(changes, replaces, delete_before_replace=True)

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_olds | {"account": _news.get("account")})

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        api = _in_its_team(_props)
        doors.close(api, _props["deploymentId"], int(_id))


class CacheVolume(dynamic.Resource, module="tritonup", name="CacheVolume"):
    """The disk that each woken GPU gets."""


class CacheVolumeProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        api, size = api_for(props.get("account")), int(props["gigabytes"])
        made = doors.ensure_volume(api, props["deploymentId"], props["region"], size)
        return dynamic.CreateResult(made, props)

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        with suppress(TritonupError):
            api = api_for(props.get("account"))
            if all(one["id"] != id_ for one in doors.volumes(api, props["deploymentId"])):
                require_team(api, props["deploymentId"])
                return dynamic.ReadResult("", {})
        return dynamic.ReadResult(id_, props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        replaces = changed(_olds, _news, ["region", "gigabytes"])
        return dynamic.DiffResult(bool(replaces or changed(_olds, _news, ["account"])), replaces)

    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_news)

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        api = _in_its_team(_props)
        doors.delete_volumes(api, _props["deploymentId"], only=_id)


def _in_its_team(props: Props) -> DigitalOceanApi:
    """To another team's token, all would seem to be deleted already."""
    require_team(api := api_for(props.get("account")), props["deploymentId"])
    return api


def _once_active(api: DigitalOceanApi, door_id: int) -> Door:
    deadline = time.monotonic() + _ACTIVE_SECONDS
    while time.monotonic() < deadline:
        door = (content := api.droplet(door_id)) and Door.from_api(content)
        if door and door.status == "active" and door.public_address and door.private_address:
            return door
        time.sleep(1)
    raise DeployError(f"Droplet {door_id} did not start in {_ACTIVE_SECONDS // 60} minutes.")
