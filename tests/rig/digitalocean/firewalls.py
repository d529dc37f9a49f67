"""Routes for cloud firewalls, and the rules that they come to for one droplet."""

import ipaddress
import re
import uuid

from tests.rig.digitalocean.account import find_tag
from tests.rig.digitalocean.protocol import found, only, page, require, route, timestamp

WAYS = (("inbound_rules", "sources"), ("outbound_rules", "destinations"))


def _tags(api, names):
    for name in names:
        require(find_tag(api, name), f"tag {name} does not exist")
    return [find_tag(api, name) for name in names]


def _rule(api, rule, peers):
    only(rule, "protocol", "ports", peers)
    protocol, ports = rule.get("protocol"), rule.get("ports")
    require(protocol in ("tcp", "udp", "icmp"), "invalid protocol")
    if protocol == "icmp" or ports in ("0", "all"):
        ports = "0"
    else:
        require(isinstance(ports, str) and re.fullmatch(r"\d+(-\d+)?", ports), "invalid port range")
        ends = [int(port) for port in ports.split("-")]
        require(1 <= ends[0] <= ends[-1] <= 65535, "invalid port range")
    who = rule.get(peers) or {}
    only(who, "addresses", "tags", "droplet_ids")
    _tags(api, who.get("tags", []))
    for address in who.get("addresses", []):
        try:
            ipaddress.ip_network(address, strict=False)
        except ValueError:
            require(False, f"invalid address {address}")
    return {"protocol": protocol, "ports": ports, peers: who}


def _definition(api, body):
    only(body, "name", "droplet_ids", "tags", *dict(WAYS))
    name, ids, tags = body.get("name", ""), body.get("droplet_ids") or [], body.get("tags") or []
    require(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]{0,254}", name), "invalid name")
    require(len(ids) <= 10, "a firewall can have at most 10 droplets")
    require(len(tags) <= 5, "a firewall can have at most 5 tags")
    require(all(one in api.droplets for one in ids), "droplet not found")
    rules = {way: [_rule(api, rule, peers) for rule in body.get(way) or []] for way, peers in WAYS}
    require(1 <= sum(map(len, rules.values())) <= 50, "must have from 1 to 50 rules")
    return {"name": name, "droplet_ids": ids, "tags": _tags(api, tags), **rules}


@route("GET", "firewalls", "firewall:read")
def list_firewalls(api, request):
    return page(api, request, "firewalls", list(api.firewalls.values()))


@route("POST", "firewalls", "firewall:create")
def create_firewall(api, request):
    firewall = _definition(api, request.body)
    names = [other["name"] for other in api.firewalls.values()]
    require(firewall["name"] not in names, "duplicate name")
    firewall |= {"id": str(uuid.uuid4()), "created_at": timestamp()}
    firewall |= {"status": "succeeded", "pending_changes": []}
    api.firewalls[firewall["id"]] = firewall
    return 202, {"firewall": firewall}


@route("GET", "firewalls/([^/]+)", "firewall:read")
def get_firewall(api, request, identifier):
    return 200, {"firewall": found(api.firewalls.get(identifier))}


@route("PUT", "firewalls/([^/]+)", "firewall:update")
def replace_firewall(api, request, identifier):
    firewall = found(api.firewalls.get(identifier))
    firewall.update(_definition(api, request.body))
    return 200, {"firewall": firewall}


@route("DELETE", "firewalls/([^/]+)", "firewall:delete")
def delete_firewall(api, request, identifier):
    found(api.firewalls.pop(identifier, None))
    return 204, None


def _covers(selection, droplet):
    by_tag = set(selection.get("tags", ())) & set(droplet["tags"])
    return bool(by_tag) or droplet["id"] in selection.get("droplet_ids", ())


def rules_for(api, droplet):
    """What `Network.set_firewall` takes: the rules of all its firewalls, or None if it has none."""
    firewalls = [one for one in api.firewalls.values() if _covers(one, droplet)]
    if not firewalls:
        return None

    def blocks(who):
        networks = [ipaddress.ip_network(one, strict=False) for one in who.get("addresses", ())]
        yield from (str(network) for network in networks if network.version == 4)
        for other in api.droplets.values():
            if _covers(who, other):
                yield from (network["ip_address"] for network in other["networks"]["v4"])

    return tuple(
        [
            (rule["protocol"], None if rule["ports"] == "0" else rule["ports"], block)
            for firewall in firewalls
            for rule in firewall[way]
            for block in blocks(rule[peers])
        ]
        for way, peers in WAYS
    )
