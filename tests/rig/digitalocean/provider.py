"""`pulumi-resource-digitalocean`: the real provider's behaviour, against the stand-in API."""

import hashlib
import ipaddress
import itertools
import json
import os
import re
import time
import urllib.error
import urllib.request
from urllib.parse import urlsplit

from tests.rig.plugin import Provider, Refused, Resource

RIG_NETWORKS = [ipaddress.ip_network(block) for block in ("127.0.0.0/8", "198.18.0.0/16")]
WAYS = (
    ("inboundRules", "inbound_rules", "source", "sources"),
    ("outboundRules", "outbound_rules", "destination", "destinations"),
)
PEERS = {"Addresses": "addresses", "Tags": "tags", "DropletIds": "droplet_ids"}


class Client:
    def __init__(self, config):
        env = os.environ.get
        self.url = (config.get("apiEndpoint") or env("DIGITALOCEAN_API_URL", "")).rstrip("/")
        self.token = config.get("token") or env("DIGITALOCEAN_TOKEN")
        self.token = self.token or env("DIGITALOCEAN_ACCESS_TOKEN", "")
        self.retries = int(config.get("httpRetryMax") or env("DIGITALOCEAN_HTTP_RETRY_MAX", 4))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        host = urlsplit(self.url).hostname or ""
        if not re.fullmatch(r"[\d.]+", host) or not any(
            ipaddress.ip_address(host) in network for network in RIG_NETWORKS
        ):
            raise Refused(f"the stand-in provider talks only to the stand-in API, not {self.url!r}")

    def call(self, method, path, body=None, *, missing_ok=False):
        """Like the real client, this retries a 429 or a 5xx whatever the method."""
        url = f"{self.url}/v2/{path}"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        for attempt in range(self.retries + 1):
            request = urllib.request.Request(url, data, headers, method=method)
            try:
                with self._opener.open(request, timeout=120) as response:
                    return json.loads(response.read() or "{}")
            except urllib.error.HTTPError as error:
                if error.code == 404 and missing_ok:
                    return None
                if attempt == self.retries or (error.code != 429 and error.code < 500):
                    message = json.load(error)["message"]
                    raise Refused(f"{method} {url}: {error.code} {message}") from None
                time.sleep(min(30, int(error.headers.get("retry-after", 1))))

    def get(self, path, key):
        return (self.call("GET", path, missing_ok=True) or {}).get(key)


def _deleter(path):
    return lambda client, id, state: client.call("DELETE", f"{path}/{id}", missing_ok=True)


def _wait(client, id, done, seconds):
    deadline, pause = time.monotonic() + seconds, 0.2
    while not done(droplet := client.get(f"droplets/{id}", "droplet")):
        if time.monotonic() > deadline:
            raise Refused(f"timeout while waiting for droplet {id}")
        time.sleep(pause := min(pause * 1.3, 3))
    return droplet


def _droplet_state(droplet):
    if droplet is None:
        return None
    addresses = {one["type"]: one["ip_address"] for one in droplet["networks"]["v4"]}
    return {
        **{key: droplet[key] for key in ("name", "disk", "memory", "vcpus", "status", "locked")},
        **{flag: flag in droplet["features"] for flag in ("backups", "ipv6", "monitoring")},
        "tags": droplet["tags"],
        "size": droplet["size_slug"],
        "region": droplet["region"]["slug"],
        "createdAt": droplet["created_at"],
        "dropletUrn": f"do:droplet:{droplet['id']}",
        "priceHourly": droplet["size"]["price_hourly"],
        "priceMonthly": droplet["size"]["price_monthly"],
        "ipv4Address": addresses.get("public", ""),
        "ipv4AddressPrivate": addresses.get("private", ""),
        "ipv6Address": "",
        "vpcUuid": droplet["vpc_uuid"],
    }


def _create_droplet(client, inputs):
    same = ("name", "region", "size", "image", "tags", "backups", "ipv6", "monitoring")
    names = {key: key for key in same} | {"sshKeys": "ssh_keys", "userData": "user_data"}
    names |= {"dropletAgent": "with_droplet_agent", "vpcUuid": "vpc_uuid"}
    body = {names[key]: value for key, value in inputs.items() if key in names}
    body["private_networking"] = False
    try:
        id = client.call("POST", "droplets", body)["droplet"]["id"]
    except Refused as error:
        raise Refused(f"Error creating droplet: {error}") from None
    droplet = _wait(client, id, lambda one: one is None or one["status"] == "active", 3600)
    if droplet is None:
        raise Refused(f"Error waiting for droplet ({id}) to become ready: not found")
    return id, _droplet_state(droplet)


def _read_droplet(client, id, state):
    return _droplet_state(client.get(f"droplets/{id}", "droplet"))


def _update_droplet(client, id, state, inputs):
    def act(kind, **details):
        client.call("POST", f"droplets/{id}/actions", {"type": kind, **details})

    if inputs["size"] != state["size"]:
        act("power_off")
        try:
            act("resize", size=inputs["size"], disk=inputs["resizeDisk"])
        finally:
            act("power_on")
    if inputs["name"] != state["name"]:
        act("rename", name=inputs["name"])
    old, new = set(state.get("tags", ())), set(inputs.get("tags", ()))
    resources = {"resources": [{"resource_id": id, "resource_type": "droplet"}]}
    for tag in sorted(old - new):
        client.call("DELETE", f"tags/{tag}/resources", resources)
    for tag in sorted(new - old):
        client.call("POST", "tags", {"name": tag})
        client.call("POST", f"tags/{tag}/resources", resources)
    return _read_droplet(client, id, state)


def _delete_droplet(client, id, state):
    # The real one first waits for the droplet to be unlocked, and that does not forgive a 404.
    if client.get(f"droplets/{id}", "droplet") is None:
        raise Refused(f"Error waiting for droplet to be unlocked for destroy ({id}): 404")
    client.call("DELETE", f"droplets/{id}", missing_ok=True)
    _wait(client, id, lambda droplet: droplet is None, 60)


def _invalid_tags(names):
    bad = [name for name in names if not re.fullmatch(r"[A-Za-z0-9:_-]{1,255}", name)]
    return (
        f"tags may only hold letters, digits, colons, dashes and underscores: {bad}" if bad else ""
    )


def _validate_tags(inputs):
    reason = _invalid_tags(inputs.get("tags", ()))
    return {"tags": reason} if reason else {}


def _create_key(client, inputs):
    body = {"name": inputs["name"], "public_key": inputs["publicKey"]}
    key = client.call("POST", "account/keys", body)["ssh_key"]
    return key["id"], {"fingerprint": key["fingerprint"]}


def _read_key(client, id, state):
    key = client.get(f"account/keys/{id}", "ssh_key")
    return key and {"name": key["name"], "fingerprint": key["fingerprint"]}


def _rename_key(client, id, state, inputs):
    client.call("PUT", f"account/keys/{id}", {"name": inputs["name"]})


def _tag_state(tag):
    count = tag and tag["resources"]["count"]
    return tag and {"dropletsCount": count, "totalResourceCount": count}


def _create_tag(client, inputs):
    tag = client.call("POST", "tags", {"name": inputs["name"]})["tag"]
    return tag["name"], _tag_state(tag)


def _firewall_body(inputs):
    body = {
        "name": inputs["name"],
        "tags": inputs.get("tags"),
        "droplet_ids": inputs.get("dropletIds"),
    }
    for prop, way, side, peers in WAYS:
        body[way] = [
            {
                "protocol": rule["protocol"],
                "ports": rule.get("portRange"),
                peers: {new: rule[side + old] for old, new in PEERS.items() if side + old in rule},
            }
            for rule in inputs.get(prop, ())
        ]
    return body


def _firewall_state(firewall):
    if firewall is None:
        return None
    state = {key: firewall[key] for key in ("name", "tags", "status")}
    state |= {"dropletIds": firewall["droplet_ids"], "createdAt": firewall["created_at"]}
    for prop, way, side, peers in WAYS:
        state[prop] = []
        for rule in firewall[way]:
            one = {side + old: rule[peers][new] for old, new in PEERS.items() if new in rule[peers]}
            if rule["protocol"] != "icmp":
                one["portRange"] = "all" if rule["ports"] == "0" else rule["ports"]
            state[prop].append(one | {"protocol": rule["protocol"]})
    return state | {"pendingChanges": []}


def _validate_firewall(inputs):
    for prop, _, side, _ in WAYS:
        for rule in inputs.get(prop, ()):
            if unknown := rule.keys() - {"protocol", "portRange", *(side + peer for peer in PEERS)}:
                return {prop: f"unknown property {sorted(unknown)}"}
            if rule.get("protocol") != "icmp" and not rule.get("portRange"):
                return {prop: "`port_range` is required if protocol is `tcp` or `udp`"}
    return _validate_tags(inputs)


def _create_firewall(client, inputs):
    firewall = client.call("POST", "firewalls", _firewall_body(inputs))["firewall"]
    return firewall["id"], _firewall_state(firewall)


def _update_firewall(client, id, state, inputs):
    return _firewall_state(
        client.call("PUT", f"firewalls/{id}", _firewall_body(inputs))["firewall"]
    )


def _get_sizes(client, args):
    if args.get("sorts") or any(one.keys() != {"key", "values"} for one in args.get("filters", ())):
        raise Refused("the stand-in getSizes knows only filters by key and values")
    sizes = []
    for number in itertools.count(1):
        answer = client.call("GET", f"sizes?per_page=200&page={number}")
        sizes += answer["sizes"]
        if "next" not in answer.get("links", {}).get("pages", {}):
            break
    for one in args.get("filters", ()):
        sizes = [size for size in sizes if size[one["key"]] in one["values"]]
    same = ("slug", "available", "disk", "memory", "regions", "transfer", "vcpus")
    found = [
        {key: size[key] for key in same}
        | {"priceHourly": size["price_hourly"], "priceMonthly": size["price_monthly"]}
        for size in sizes
    ]
    return {"id": hashlib.sha1(json.dumps(args).encode()).hexdigest(), "sizes": found}


_REPLACES_DROPLET = {
    "image",
    "region",
    "sshKeys",
    "userData",
    "monitoring",
    "dropletAgent",
    "vpcUuid",
}
PROVIDER = Provider(
    version="4.84.1",
    connect=Client,
    invokes={"digitalocean:index/getSizes:getSizes": _get_sizes},
    resources={
        "digitalocean:index/droplet:Droplet": Resource(
            inputs=_REPLACES_DROPLET
            | {"name", "size", "tags", "backups", "ipv6", "resizeDisk", "gracefulShutdown"},
            outputs={"createdAt", "disk", "dropletUrn", "ipv4Address", "ipv4AddressPrivate"}
            | {"ipv6Address", "locked", "memory", "priceHourly", "priceMonthly", "region"}
            | {"status", "vcpus", "vpcUuid"},
            required={"image", "size"},
            replace_on=_REPLACES_DROPLET,
            unordered={"sshKeys", "tags"},
            defaults=dict.fromkeys(("backups", "ipv6", "monitoring", "gracefulShutdown"), False)
            | {"resizeDisk": True},
            auto_name="name",
            validate=_validate_tags,
            create=_create_droplet,
            read=_read_droplet,
            update=_update_droplet,
            delete=_delete_droplet,
        ),
        "digitalocean:index/sshKey:SshKey": Resource(
            inputs={"name", "publicKey"},
            outputs={"fingerprint"},
            required={"publicKey"},
            replace_on={"publicKey"},
            auto_name="name",
            create=_create_key,
            read=_read_key,
            update=_rename_key,
            delete=_deleter("account/keys"),
        ),
        "digitalocean:index/tag:Tag": Resource(
            inputs={"name"},
            outputs={"dropletsCount", "totalResourceCount"},
            auto_name="name",
            create=_create_tag,
            read=lambda client, id, state: _tag_state(client.get(f"tags/{id}", "tag")),
            delete=_deleter("tags"),
        ),
        "digitalocean:index/firewall:Firewall": Resource(
            inputs={"name", "dropletIds", "tags", "inboundRules", "outboundRules"},
            outputs={"createdAt", "pendingChanges", "status"},
            unordered={"dropletIds", "tags", "inboundRules", "outboundRules"},
            auto_name="name",
            validate=_validate_firewall,
            create=_create_firewall,
            read=lambda client, id, _: _firewall_state(client.get(f"firewalls/{id}", "firewall")),
            update=_update_firewall,
            delete=_deleter("firewalls"),
        ),
    },
)
