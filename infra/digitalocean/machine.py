"""The droplet as dynamic resources. The providers' import paths are in users' state.

A change of size or region updates `GpuDroplet`, and never replaces it. So a refusal leaves the
state as it was, and the state knows the host key of each droplet that still runs.
"""

import json
from contextlib import suppress
from typing import Any

import pulumi
from pulumi import dynamic

from infra.digitalocean.account import api_for
from infra.digitalocean.team import require_team
from infra.dynamic import InPlaceProvider, Props, Provider, changed, plain_errors, report
from provisioning import credentials, hostkey
from provisioning.credentials import KeyPair
from tritonup.errors import TritonupError
from tritonup.targets.digitalocean import doors, droplet_tags, droplets, renting
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError
from tritonup.targets.digitalocean.creating import Choice, DropletOrder
from tritonup.targets.digitalocean.droplets import Droplet

FOR_THE_GUARD = ("oneUseKey", "hostPrivateKey", "dropletIds", "guardedBefore")
_OUTPUTS = ("dropletId", "address", "hostKey", *FOR_THE_GUARD)


class GpuDroplet(dynamic.Resource, module="tritonup", name="GpuDroplet"):
    """The droplet that is to serve. `dropletIds` also has those that it has yet to replace."""

    def __init__(self, name: str, props: Props, opts: pulumi.ResourceOptions) -> None:
        secret = pulumi.ResourceOptions(additional_secret_outputs=["hostPrivateKey", "keys"])
        everything = {**dict.fromkeys(_OUTPUTS), **props}
        super().__init__(GpuDropletProvider(), name, everything, opts.merge(secret))

    def output(self, name: str) -> pulumi.Output[Any]:
        found: pulumi.Output[Any] = getattr(self, name)
        return found


class GpuDropletProvider(Provider):
    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        api = api_for(props.get("account"))
        # It takes over a droplet that version 1 made, which has the stack's first host keys.
        running = droplets.belonging_to(api, props["deploymentId"])
        keys = {str(droplet.id): props["firstKeys"] for droplet in running[-1:]}
        return dynamic.CreateResult(props["deploymentId"], _provide(api, props, running, keys))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        with suppress(TritonupError):  # Without proof that all are gone, the state stays.
            api = api_for(props.get("account"))
            if not any(api.droplet(int(one)) for one in props["dropletIds"]):
                require_team(api, id_)
                return dynamic.ReadResult("", {})
        return dynamic.ReadResult(id_, props)

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        fitting = _news.get("fitting")
        stays = isinstance(fitting, list) and _olds["dropletId"] in fitting
        return dynamic.DiffResult(changes=not stays or bool(changed(_olds, _news, ["account"])))

    @plain_errors
    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        api = api_for(_news.get("account"))
        running = droplets.belonging_to(api, _id, vouched=_olds["dropletIds"])
        renting.restore_tag(api, running)
        outs = _provide(api, _news, running, json.loads(_olds["keys"]))
        returns = outs["dropletId"] in set(_olds["dropletIds"]) - {_olds["dropletId"]}
        return dynamic.UpdateResult(outs | {"guardedBefore": returns})

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        api = api_for(_props.get("account"))
        require_team(api, _id)
        _delete_all(api, _id, [int(one) for one in _props["dropletIds"]])


class Handover(dynamic.Resource, module="tritonup", name="Handover"):
    """Deletes the former droplet, once the new one has passed its proof."""


class HandoverProvider(InPlaceProvider):
    id_input = "deploymentId"

    def apply(self, props: Props) -> Props:
        if not props["alone"]:
            api, droplet_id = api_for(props.get("account")), int(props["dropletId"])
            renting.keep_only(api, droplet_id, props["deploymentId"], props["hourlyUsd"], say)
        return props

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        differs = changed(_olds, _news, ["dropletId", "account"])
        return dynamic.DiffResult(changes=bool(differs) or _news.get("alone") is not True)

    @plain_errors
    def delete(self, _id: str, _props: Props) -> None:
        """The first step of a `destroy`, so a refusal here leaves the whole state as it was."""
        with suppress(DigitalOceanError):  # After a failed `up`, it may hold an expired token.
            require_team(api_for(_props.get("account")), _id)


def say(message: str) -> None:
    # This process outlives a `pulumi` that is killed, and then still arms or deletes the droplet.
    with suppress(OSError):
        report(message)


def _provide(
    api: DigitalOceanApi, props: Props, running: list[Droplet], keys: dict[str, Props]
) -> Props:
    """The outputs for a droplet of a wanted size and region, which is rented if need be."""
    usable = [one for one in running if str(one.id) in keys]
    fitting = [one for one in usable if str(one.id) in (props.get("fitting") or ())]
    if fitting:
        droplet = fitting[-1]
    else:
        own = _new_keys() if props["running"] else props["firstKeys"]
        droplet = renting.rent(api, _order(props, own), say)
        usable, keys = [*usable, droplet], keys | {str(droplet.id): own}
    keys = {str(one.id): keys[str(one.id)] for one in usable}
    own = keys[str(droplet.id)]
    prices = {size: price for size, *_, price in props.get("alternatives") or ()}
    return {
        **props,
        "size": droplet.size,
        "hourlyUsd": prices.get(droplet.size, props["hourlyUsd"]),
        "dropletId": str(droplet.id),
        "dropletIds": list(keys),
        "address": droplet.public_address,
        "guardedBefore": False,
        "oneUseKey": own["oneUse"]["public"],
        "hostKey": own["lasting"]["public"],
        "hostPrivateKey": own["lasting"]["private"],
        "keys": json.dumps(keys),
    }


def _new_keys() -> Props:
    pairs = {kind: credentials.new_key_pair() for kind in ("oneUse", "lasting")}
    return {kind: {"private": one.private, "public": one.public} for kind, one in pairs.items()}


def _order(props: Props, keys: Props) -> DropletOrder:
    return DropletOrder(
        name=props["name"],
        size=props["size"],
        region=props["region"],
        image=props["image"],
        key_fingerprint=props["keyFingerprint"],
        user_data=hostkey.user_data(KeyPair(**keys["oneUse"])),
        hourly_usd=props["hourlyUsd"],
        ledger=droplet_tags.ledger_in(props["tags"], props["deploymentId"]),
        planned_at=props["plannedAt"],
        stock_advice=props.get("stockAdvice") or "",
        sold_out=bool(props.get("soldOut")),
        alternatives=[Choice(*one) for one in props.get("alternatives") or ()],
        job=props.get("job") or None,
    )


def _delete_all(api: DigitalOceanApi, deployment_id: str, recorded: list[int]) -> None:
    """The state vouches for the `recorded` droplets, even if their tags were taken off."""
    # One that a front door rented is the door's to delete.
    tagged = [one.id for one in droplets.find(api, deployment_id) if not doors.is_woken(one)]
    for droplet_id in dict.fromkeys([*recorded, *tagged]):
        droplets.delete(api, droplet_id, deployment_id, vouched=droplet_id in recorded)
