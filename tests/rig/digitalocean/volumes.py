"""Routes for volumes."""

import re
import uuid

from tests.rig.digitalocean.account import region
from tests.rig.digitalocean.catalog import REGIONS
from tests.rig.digitalocean.protocol import ApiError, found, only, page, require, route, timestamp
from tests.rig.disks import Disk


def disk_of(volume):
    return Disk(volume["name"], megabytes=volume["size_gigabytes"] * 1024)


@route("GET", "volumes", "block_storage:read")
def list_volumes(api, request):
    return page(api, request, "volumes", list(api.volumes.values()))


@route("POST", "volumes", "block_storage:create")
def create_volume(api, request):
    body = request.body
    only(body, "name", "region", "size_gigabytes", "filesystem_type", "description")
    name, size = body.get("name", ""), body.get("size_gigabytes")
    require(re.fullmatch(r"[a-z][a-z0-9-]{0,63}", name), "invalid volume name")
    require(body.get("region") in REGIONS, "invalid region")
    require(type(size) is int and 1 <= size <= 16384, "invalid size")
    require(body.get("filesystem_type") == "ext4", "the stand-in makes only ext4")
    taken = [(one["name"], one["region"]["slug"]) for one in api.volumes.values()]
    if (name, body["region"]) in taken:
        raise ApiError(409, "a volume with that name already exists")
    volume = body | {"id": str(uuid.uuid4()), "region": region(api, body["region"])}
    api.volumes[volume["id"]] = volume = volume | {"droplet_ids": [], "created_at": timestamp()}
    return 201, {"volume": volume}


@route("GET", "volumes/([^/]+)", "block_storage:read")
def get_volume(api, request, identifier):
    return 200, {"volume": found(api.volumes.get(identifier))}


@route("DELETE", "volumes/([^/]+)", "block_storage:delete")
def delete_volume(api, request, identifier):
    if found(api.volumes.get(identifier))["droplet_ids"]:
        raise ApiError(409, "failed to delete volume: attached volume cannot be deleted")
    api.remove_volume(identifier)
    return 204, None
