"""Routes for the account, its catalogue, keys and tags."""

import base64
import hashlib
import re
from decimal import Decimal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_ssh_public_key

from tests.rig.digitalocean.catalog import REGIONS
from tests.rig.digitalocean.protocol import found, only, page, require, route, timestamp


@route("GET", "account", "account:read")
def get_account(api, request):
    about = {"uuid": "0" * 40, "email": "owner@rig.test", "email_verified": True}
    return 200, {"account": about | {"droplet_limit": 25, "status": "active", "status_message": ""}}


@route("GET", "customers/my/balance", "billing:read")
def get_balance(api, request):
    usage, balance = api.month_to_date_usage, api.account_balance
    return 200, {
        "month_to_date_usage": usage,
        "account_balance": balance,
        "month_to_date_balance": str(Decimal(usage) + Decimal(balance)),
        "generated_at": timestamp(api.now()),
    }


@route("GET", "sizes", "sizes:read", "regions:read")
def list_sizes(api, request):
    sizes = [
        size | {"regions": []} if slug in api.out_of_stock else size
        for slug, size in api.sizes.items()
    ]
    return page(api, request, "sizes", sizes)


def region(api, slug):
    sizes = [name for name, size in api.sizes.items() if slug in size["regions"]]
    return {"slug": slug, "name": slug.upper(), "available": True, "features": [], "sizes": sizes}


@route("GET", "regions", "regions:read")
def list_regions(api, request):
    return page(api, request, "regions", [region(api, slug) for slug in REGIONS])


def find_key(api, name):
    keys = api.keys.values()
    return next((key for key in keys if str(name) in (str(key["id"]), key["fingerprint"])), None)


@route("GET", "account/keys", "ssh_key:read")
def list_keys(api, request):
    return page(api, request, "ssh_keys", list(api.keys.values()))


@route("POST", "account/keys", "ssh_key:create")
def create_key(api, request):
    only(request.body, "name", "public_key")
    name, public = request.body.get("name"), str(request.body.get("public_key")).strip()
    require(name, "Name is required")
    try:
        load_ssh_public_key(public.encode())
    except (ValueError, UnsupportedAlgorithm):
        require(False, "Key invalid, key should be of the format `type key [comment]`")
    fingerprint = hashlib.md5(base64.b64decode(public.split()[1])).digest().hex(":")
    require(not find_key(api, fingerprint), "SSH Key is already in use on your account")
    key = {"id": api.new_id(), "name": name, "public_key": public, "fingerprint": fingerprint}
    api.keys[key["id"]] = key
    return 201, {"ssh_key": key}


@route("GET", "account/keys/([^/]+)", "ssh_key:read")
def get_key(api, request, name):
    return 200, {"ssh_key": found(find_key(api, name))}


@route("PUT", "account/keys/([^/]+)", "ssh_key:update")
def rename_key(api, request, name):
    only(request.body, "name")
    key = found(find_key(api, name))
    key.update(request.body)
    return 200, {"ssh_key": key}


@route("DELETE", "account/keys/([^/]+)", "ssh_key:delete")
def delete_key(api, request, name):
    del api.keys[found(find_key(api, name))["id"]]
    return 204, None


def is_tag(name) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"[A-Za-z0-9:_-]{1,255}", name))


def find_tag(api, name):
    return next((tag for tag in api.tags if tag.lower() == name.lower()), None)


def ensure_tag(api, name) -> str:
    """The tag, in the capitalisation in which it was first used."""
    require(is_tag(name), "tags may only hold letters, numbers, colons, dashes and underscores")
    name = find_tag(api, name) or name
    api.tags.add(name)
    return name


def _tag(api, name):
    count = {"count": sum(name in droplet["tags"] for droplet in api.droplets.values())}
    return {"name": name, "resources": count | {"droplets": count}}


@route("GET", "tags", "tag:read")
def list_tags(api, request):
    return page(api, request, "tags", [_tag(api, name) for name in sorted(api.tags)])


@route("POST", "tags", "tag:create")
def create_tag(api, request):
    only(request.body, "name")
    return 201, {"tag": _tag(api, ensure_tag(api, request.body.get("name")))}


@route("GET", "tags/([^/]+)", "tag:read")
def get_tag(api, request, name):
    return 200, {"tag": _tag(api, found(find_tag(api, name)))}


@route("DELETE", "tags/([^/]+)", "tag:delete")
def delete_tag(api, request, name):
    name = found(find_tag(api, name))
    api.tags.remove(name)
    for holder in (*api.droplets.values(), *api.firewalls.values()):
        holder["tags"] = [tag for tag in holder["tags"] if tag != name]
    return 204, None


@route("POST", "tags/([^/]+)/resources", "tag:create", "droplet:update")
@route("DELETE", "tags/([^/]+)/resources", "tag:delete", "droplet:update")
def tag_resources(api, request, name):
    name, resources = found(find_tag(api, name)), request.body.get("resources")
    require(resources and isinstance(resources, list), "resources is required")
    for resource in resources:
        identifier = resource.get("resource_id")
        require(resource.get("resource_type") == "droplet", "resource_type is not supported")
        require(
            isinstance(identifier, str) and identifier.isdecimal(), "resource_id must be a string"
        )
    for droplet in [found(api.droplets.get(int(one["resource_id"]))) for one in resources]:
        others = [tag for tag in droplet["tags"] if tag != name]
        droplet["tags"] = [*others, name] if request.method == "POST" else others
    return 204, None
