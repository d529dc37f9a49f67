"""Routes for droplets."""

import copy
import re

from tests.rig.digitalocean.account import ensure_tag, find_key, find_tag, region
from tests.rig.digitalocean.catalog import IMAGES, REGIONS
from tests.rig.digitalocean.protocol import (
    WITH_DROPLETS,
    found,
    only,
    page,
    require,
    route,
    timestamp,
)

FLAGS = ("backups", "ipv6", "monitoring")


def _gpus(size):
    return size.get("gpu_info", {}).get("count", 0)


def _sized(size):
    facts = {key: size[key] for key in ("memory", "vcpus", "disk", "disk_info")}
    gpus = {"gpu_info": size["gpu_info"]} if _gpus(size) else {}
    return copy.deepcopy({"size": size, "size_slug": size["slug"], **facts, **gpus})


def default_vpc(place):
    return f"00000000-0000-4000-8000-{REGIONS.index(place):012}"


def new_droplet(api, name, size, place, image, tags, created_at=None):
    droplet = {
        "id": api.new_id(),
        "name": name,
        "status": "new",
        "locked": False,
        "created_at": timestamp(created_at or api.now()),
        "features": [],
        "image": {"id": 1000 + IMAGES.index(image), "slug": image},
        "region": region(api, place),
        "networks": {"v4": [], "v6": []},
        "tags": list(dict.fromkeys(ensure_tag(api, tag) for tag in tags)),
        "volume_ids": [],
        "vpc_uuid": default_vpc(place),
        **_sized(api.sizes[size]),
    }
    api.droplets[droplet["id"]] = droplet
    return droplet


def _require_name(name):
    valid = isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9.-]{0,254}[A-Za-z0-9]", name)
    require(valid, "Only valid hostname characters are allowed. (a-z, A-Z, 0-9, . and -)")


def _require_room(api, slug, place, others):
    require(slug in api.sizes, "You specified an invalid size for Droplet creation.")
    size = api.sizes[slug]
    gpus = _gpus(size) + sum(_gpus(other["size"]) for other in others)
    within = not _gpus(size) or gpus <= api.gpu_limit
    require(within, "creating this/these droplet(s) will exceed your GPU limit")
    in_stock = place in size["regions"] and slug not in api.out_of_stock
    require(in_stock, "Size is not available in this region.")


@route("POST", "droplets", "droplet:create", *WITH_DROPLETS)
def create_droplet(api, request):
    body = request.body
    optional = (
        "ssh_keys",
        "tags",
        "user_data",
        "with_droplet_agent",
        "vpc_uuid",
        "volumes",
        *FLAGS,
    )
    # DigitalOcean's Go client always sends `private_networking`.
    only(body, "name", "region", "size", "image", "private_networking", *optional)
    if body.get("tags"):
        api.authorize(request, "tag:create")
    name, image, place = body.get("name"), body.get("image"), body.get("region", "nyc3")
    _require_name(name)
    require(place in REGIONS, "You specified an invalid region for Droplet creation.")
    require(image in IMAGES, "You specified an invalid image for Droplet creation.")
    user_data = body.get("user_data") or ""
    require(len(user_data.encode()) <= 64 * 1024, "User data is too large, the limit is 64 KiB")
    if body.get("ssh_keys"):
        api.authorize(request, "ssh_key:read")
    keys = [find_key(api, key) for key in body.get("ssh_keys") or []]
    require(all(keys), "some of ssh_keys are invalid key identifiers for Droplet creation.")
    require(
        keys or not image.startswith("gpu-"),
        "The image for this droplet does not use root passwords, please use an SSH key.",
    )
    if body.get("vpc_uuid"):
        require(body["vpc_uuid"] == default_vpc(place), "The VPC is not in the droplet's region.")
    volumes = [api.volumes.get(one) for one in body.get("volumes") or []]
    if volumes:
        api.authorize(request, "block_storage:read")
    for volume in volumes:
        require(volume and volume["region"]["slug"] == place, "invalid volume for this region")
        require(not volume["droplet_ids"], "volume is already attached to a droplet")
    _require_room(api, body.get("size"), place, api.droplets.values())
    droplet = new_droplet(api, name, body["size"], place, image, body.get("tags") or [])
    droplet["features"] = [flag for flag in FLAGS if body.get(flag)]
    api.user_data[droplet["id"]] = user_data
    for volume in volumes:
        volume["droplet_ids"], droplet["volume_ids"] = [droplet["id"]], body["volumes"]
    api.boot(droplet, [key["public_key"] for key in keys])
    return 202, {"droplet": droplet}


def _shown(api, request, droplet):
    return droplet if api.allows(request, "tag:read") else droplet | {"tags": []}


def _tagged(api, request):
    api.authorize(request, "tag:read")
    tag = find_tag(api, request.query["tag_name"])
    return [
        droplet
        for droplet in api.droplets.values()
        if tag in droplet["tags"] and (api.tag_listing_shows_gpus or not _gpus(droplet["size"]))
    ]


@route("GET", "droplets", "droplet:read")
def list_droplets(api, request):
    query = request.query
    require(query.get("type", "gpus") in ("droplets", "gpus"), "type must be droplets or gpus")
    if "tag_name" in query:
        require(
            not {"type", "name"} & query.keys(), "tag_name cannot be combined with type or name"
        )
        return page(api, request, "droplets", _tagged(api, request))
    droplets = [
        _shown(api, request, droplet)
        for droplet in api.droplets.values()
        if bool(_gpus(droplet["size"])) == (query.get("type") == "gpus")
        and query.get("name", droplet["name"]).lower() == droplet["name"].lower()
    ]
    return page(api, request, "droplets", droplets)


@route("GET", r"droplets/(\d+)", "droplet:read")
def get_droplet(api, request, identifier):
    return 200, {"droplet": _shown(api, request, found(api.droplets.get(int(identifier))))}


@route("DELETE", r"droplets/(\d+)", "droplet:delete", *WITH_DROPLETS)
def delete_droplet(api, request, identifier):
    api.later(api.delete_delay, api.remove_droplet, found(api.droplets.get(int(identifier)))["id"])
    return 204, None


@route("DELETE", "droplets", "droplet:delete", *WITH_DROPLETS)
def delete_tagged(api, request):
    require("tag_name" in request.query, "tag_name is required")
    for droplet in _tagged(api, request):
        api.later(api.delete_delay, api.remove_droplet, droplet["id"])
    return 204, None


@route("POST", r"droplets/(\d+)/actions", "droplet:update", *WITH_DROPLETS)
def act(api, request, identifier):
    droplet, body = found(api.droplets.get(int(identifier))), request.body
    require(droplet["status"] != "new", "Droplet already has a pending event.")
    match body.get("type"):
        case "power_off" | "shutdown":
            api.power_off(droplet["id"])
        case "power_on":
            api.power_on(droplet["id"])
        case "rename":
            _require_name(body.get("name"))
            droplet["name"] = body["name"]
        case "resize":
            others = [other for other in api.droplets.values() if other is not droplet]
            _require_room(api, body.get("size"), droplet["region"]["slug"], others)
            size = api.sizes[body["size"]]
            require(api.gpus_resize or not _gpus(droplet["size"]), "This size is not available")
            require(size["disk"] >= droplet["disk"], "This size has a smaller disk")
            droplet.update(_sized(size))
        case other:
            require(False, f"the stand-in does not know the action {other}")
    action = {"id": api.new_id(), "type": body["type"], "status": "completed"}
    return 201, {"action": action | {"resource_id": droplet["id"], "resource_type": "droplet"}}
