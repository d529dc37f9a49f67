"""A front door's droplet and its cache volume.

A door has the one tag `tritonup-door:<id>`, and none of its deployment's. So no guard takes it for
a GPU droplet, and only `destroy` deletes it.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from tritonup.retry import attempts
from tritonup.targets.digitalocean import droplet_tags, droplets, untagged
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError, Json, ScopeError

IMAGE = "ubuntu-24-04-x64"
WOKEN = "-woken"
"""Ends the name of each GPU droplet that a door rents."""
_DETACH_SECONDS = 300


@dataclass(frozen=True)
class Door:
    id: int
    status: str
    created: float
    region: str
    size: Json
    vpc: str
    public_address: str
    private_address: str

    @classmethod
    def from_api(cls, content: Json) -> "Door":
        networks = (content.get("networks") or {}).get("v4") or ()
        addresses = {one["type"]: one["ip_address"] for one in reversed(networks)}
        return cls(
            id=int(content["id"]),
            status=content["status"],
            created=datetime.fromisoformat(content["created_at"]).timestamp(),
            region=content["region"]["slug"],
            size=content["size"],
            vpc=content.get("vpc_uuid") or "",
            public_address=addresses.get("public", ""),
            private_address=addresses.get("private", ""),
        )


def tag(deployment_id: str) -> str:
    return f"tritonup-door:{deployment_id}"


def find(api: DigitalOceanApi, deployment_id: str) -> list[Door]:
    listed = api.listing("/v2/droplets", "droplets")
    return [Door.from_api(one) for one in listed if tag(deployment_id) in (one.get("tags") or ())]


def close(api: DigitalOceanApi, deployment_id: str, recorded: int | None = None) -> None:
    """Delete the doors, and then what they have rented: they could otherwise rent another."""
    doors = {door.id for door in find(api, deployment_id)}
    if recorded and api.droplet(recorded):
        doors.add(recorded)
    for door_id in doors:
        droplets.delete(api, door_id, deployment_id, vouched=True)
    for droplet in filter(is_woken, droplets.find(api, deployment_id)):
        droplets.delete(api, droplet.id, deployment_id)


def is_woken(droplet: droplets.Droplet) -> bool:
    """While the setting is turned on or off, the deployment has a droplet of each kind."""
    return droplet.name.endswith(WOKEN)


def halt(api: DigitalOceanApi, deployment_id: str, raised: float) -> bool:
    """Have a door from before `raised` stop waking. A tag waits for one that is down, too."""
    if concerned := any(door.created <= raised for door in find(api, deployment_id)):
        api.create_tag(f"{_halt_mark(deployment_id)}:{int(raised)}")
        api.create_tag(_halt_mark(deployment_id))
    return concerned


def halted_since(api: DigitalOceanApi, deployment_id: str, allowed_at: float) -> bool:
    """The tag without a time spares the door a listing of all tags at each look."""
    mark = _halt_mark(deployment_id)
    if not api.has_tag(mark):
        return False

    def any_newer() -> bool:
        found = (re.fullmatch(f"{mark}:([0-9]{{1,12}})", one) for one in api.tags())
        return any(int(one[1]) > allowed_at for one in found if one)

    if not any_newer():
        api.delete_tag(mark)
        if not any_newer():
            return False
        api.create_tag(mark)  # An alert came just then.
    return True


def _halt_mark(deployment_id: str) -> str:
    return f"{droplet_tags.deployment_tag(deployment_id)}:halted"


def volume_name(deployment_id: str, gigabytes: int) -> str:
    return f"{untagged.resource_name(deployment_id)}-cache-{gigabytes}"


def volumes(api: DigitalOceanApi, deployment_id: str) -> list[Json]:
    start = untagged.resource_name(deployment_id)
    return [one for one in api.listing("/v2/volumes", "volumes") if one["name"].startswith(start)]


def ensure_volume(api: DigitalOceanApi, deployment_id: str, region: str, gigabytes: int) -> str:
    """Its id. One that an interrupted `up` has made is taken over."""
    name = volume_name(deployment_id, gigabytes)
    for volume in volumes(api, deployment_id):
        if (volume["name"], volume["region"]["slug"]) == (name, region):
            return str(volume["id"])
    body = {"name": name, "region": region, "size_gigabytes": gigabytes, "filesystem_type": "ext4"}
    return str(api.call("POST", "/v2/volumes", body, idempotent=False)["volume"]["id"])


def delete_volumes(api: DigitalOceanApi, deployment_id: str, *, only: str = "") -> None:
    """A deleted droplet takes a while to let go of its volume."""
    for volume in (one for one in volumes(api, deployment_id) if only in ("", one["id"])):
        for droplet in droplets.find(api, deployment_id):  # Its door may be gone already.
            if droplet.id in (volume["droplet_ids"] or ()):
                droplets.delete(api, droplet.id, deployment_id)
        for attempt in attempts(_is_attached, seconds=_DETACH_SECONDS, longest_pause=5):
            with attempt:
                api.call("DELETE", f"/v2/volumes/{volume['id']}")


def remove_leftovers(api: DigitalOceanApi, deployment_id: str) -> None:
    """For `destroy`, once no droplet is left. Only a door's tag says that there may be any."""
    if tag(deployment_id) in api.tags():
        with suppress(ScopeError):  # Then this token has made none.
            delete_volumes(api, deployment_id)
        api.delete_tag(tag(deployment_id))


def _is_attached(error: BaseException) -> bool:
    return isinstance(error, DigitalOceanError) and error.status in (409, 422)
