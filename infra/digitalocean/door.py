"""The resources of a stack with a front door. Its GPU droplets are the door's, and not Pulumi's."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import pulumi
from pydantic import SecretStr

from infra import keys
from infra.deployment import identity_of
from infra.digitalocean import account, door_preflight, firewall, plugin
from infra.digitalocean.door_resources import (
    CacheVolume,
    CacheVolumeProvider,
    DoorDroplet,
    DoorTag,
    DoorTagProvider,
)
from infra.digitalocean.groundwork import Groundwork, droplet_name, open_to_clients
from infra.door_server import DoorServer
from infra.host import TritonHost
from provisioning.credentials import Certified
from provisioning.front_door import code, paths, stored
from tritonup import wake
from tritonup.guard import month_id, plan
from tritonup.repository import Release
from tritonup.targets.digitalocean import doors
from tritonup.targets.digitalocean.door_rentals import DoorCloud
from tritonup.targets.digitalocean.offer import Offer
from tritonup.targets.digitalocean.settings import DigitalOceanSettings
from tritonup.wake.terms import Terms


def declare(
    base: Groundwork, settings: DigitalOceanSettings, release: Release, offer: Offer
) -> Mapping[str, pulumi.Input[Any]]:
    """Returns the stack's outputs."""
    name, child, about = base.name, base.child, base.about
    situation = door_preflight.survey(settings, base.credentials, offer, release, base.id)
    tag = DoorTag(DoorTagProvider(), f"{name}-door-tag", {**about}, child).id
    walls = [
        base.firewall(situation, _from_the_door_alone(tag)),
        plugin.Firewall(
            f"{name}-door-firewall",
            name=base.free_name(situation).apply(lambda start: f"{start}-door"),
            tags=[tag],
            inbound=open_to_clients(settings),
            outbound=firewall.outbound(),
            opts=child,
        ),
    ]
    login, uploaded = base.login(situation)
    place, volumes = {**about, "region": str(settings.region)}, []
    if settings.wake_cache_gb:
        wanted = {**place, "gigabytes": settings.wake_cache_gb}
        after = child.merge(pulumi.ResourceOptions(depends_on=walls))
        volumes.append(CacheVolume(CacheVolumeProvider(), f"{name}-cache", wanted, after))
    # So `destroy` deletes the door and its GPU first, and only then what protects them.
    door = DoorDroplet(
        f"{name}-door",
        {
            **place,
            "name": base.id.apply(lambda known: f"{droplet_name(known)[:58]}-door"),
            "size": situation.size,
            "keyFingerprint": uploaded.fingerprint,
            "privateKey": login.private_key,
        },
        child.merge(pulumi.ResourceOptions(depends_on=[*walls, *volumes])),
    )
    volume: pulumi.Input[str] = volumes[0].id if volumes else ""
    known = pulumi.Output.all(base.id, situation, uploaded.fingerprint, door.vpc, volume)
    api_url = account.api_for(base.credentials).url
    terms: pulumi.Output[str] = known.apply(lambda found: _terms(settings, api_url, *found))
    own: dict[str, Any] = {
        "terms": pulumi.Output.secret(terms),
        "doorKeys": _door_keys(name, door, login, child),
        "doorCode": code.version(),
        "cacheVolume": volume,
    }
    host = TritonHost(
        name,
        settings=settings,
        release=release,
        access={
            "address": door.address,
            "user": "root",
            "privateKey": login.private_key,
            "hostKeys": [door.hostKey],
        },
        machine_id=door.id,
        rented=True,
        server=lambda name, props, opts: DoorServer(name, {**props, **own}, opts),
        opts=child.merge(pulumi.ResourceOptions(depends_on=[door])),
    )
    return {
        **host.outputs,
        wake.OUTPUT: True,
        month_id.OUTPUT: situation.month_id,
        "hourlyUsd": offer.hourly_usd,
        "deploymentId": base.id,
        "doorId": door.id,
        "sshAddress": door.address,
        "sshHostKey": door.hostKey,
        "sshPrivateKey": login.private_key,
    }


def _from_the_door_alone(tag: pulumi.Output[str]) -> list[plugin.Rule]:
    """But for SSH, by which `tritonup logs` reads the GPU's log."""
    ports = f"{paths.GPU_PORT}-{paths.GPU_PORT + 2}"
    rule = {"protocol": "tcp", "portRange": ports, "sourceTags": [tag]}
    return [*firewall.inbound(paths.GPU_PORT, ()), rule]


def _door_keys(
    name: str, door: DoorDroplet, login: keys.SshKeyPair, child: pulumi.ResourceOptions
) -> pulumi.Output[str]:
    authority = keys.CertificateAuthority(f"{name}-door-ca", opts=child)
    api_key = keys.ApiKey(f"{name}-door-key", opts=child)

    def as_json(known: list[str]) -> str:
        address, login_key, key, *ca = known
        return stored.dumps(stored.DoorKeys(address, login_key, key, Certified(*ca))).decode()

    parts = (door.privateAddress, login.private_key, api_key.value)
    return pulumi.Output.all(*parts, authority.certificate, authority.private_key).apply(as_json)


def _terms(
    settings: DigitalOceanSettings,
    api_url: str,
    deployment_id: str,
    situation: door_preflight.DoorSituation,
    key_fingerprint: str,
    vpc: str,
    volume: str,
) -> str:
    cloud = DoorCloud(
        wake_token=_plain(settings.wake_token),
        name=droplet_name(deployment_id),
        sizes=list(settings.sizes),
        region=str(settings.region),
        most_hourly_usd=settings.max_hourly_usd,
        key_fingerprint=key_fingerprint,
        vpc=vpc,
        month_id=situation.month_id,
        fixed_usd=situation.fixed_usd,
    )
    if volume:
        volume_name = doors.volume_name(deployment_id, settings.wake_cache_gb)
        cloud = replace(cloud, volume=volume, volume_name=volume_name)
    terms = Terms(
        target=settings.target,
        identity=identity_of(deployment_id),
        limits=plan.limits_in(settings),
        monthly_budget_usd=settings.monthly_budget_usd or 0,
        hours=settings.awake or "",
        hold_seconds=settings.wake_wait.total_seconds(),
        hung_seconds=settings.load_timeout.total_seconds(),
        api_url=api_url,
        guard_token=_plain(settings.guard_token),
        notify_url=_plain(settings.notify_url) or None,
        cloud=json.dumps(asdict(cloud)),
    )
    return stored.dumps(terms).decode()


def _plain(value: SecretStr | None) -> str:
    return value.get_secret_value().strip() if value else ""
