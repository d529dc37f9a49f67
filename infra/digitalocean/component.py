"""The resources of a droplet deployment, in the order in which they must exist."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import astuple
from typing import Any

import pulumi
from pydantic import SecretStr

from infra.deployment import Deployment
from infra.digitalocean import account, machine, preflight, resources, strays
from infra.digitalocean.groundwork import Groundwork, droplet_name, open_to_clients
from infra.digitalocean.preflight import Situation
from infra.host import TritonHost, check_deployable
from infra.keys import Keepers, SshKeyPair
from provisioning import watchdog
from tritonup.errors import TritonupError
from tritonup.guard import leases, month_id
from tritonup.guard.plan import expires_at
from tritonup.repository import Release
from tritonup.targets.digitalocean import door_plan, droplets
from tritonup.targets.digitalocean.droplets import Droplet
from tritonup.targets.digitalocean.offer import Offer
from tritonup.targets.digitalocean.settings import DigitalOceanSettings


class DigitalOcean(Deployment):
    """Rents a droplet, arms its cost guard and serves a release on it, or has a door do so."""

    def __init__(
        self,
        name: str,
        *,
        settings: DigitalOceanSettings,
        release: Release,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        check_deployable(settings, release)
        door_plan.require_settings(settings)
        credentials = account.configured()
        offer = preflight.vet(settings, credentials)
        if settings.wake_on_request:
            from infra.digitalocean import door_preflight  # Slow to import.

            door_preflight.vet(settings, credentials)
        super().__init__(name, opts)
        base = Groundwork(name, self, credentials)
        if settings.wake_on_request:
            from infra.digitalocean import door  # Slow to import.

            self.publish(release, door.declare(base, settings, release, offer))
        else:
            self._declare_droplet(base, settings, release, offer)

    def _declare_droplet(
        self, base: Groundwork, settings: DigitalOceanSettings, release: Release, offer: Offer
    ) -> None:
        name, child, credentials, deployment_id = base.name, base.child, base.credentials, base.id
        situation = preflight.survey(settings, credentials, offer, deployment_id)
        wall = base.firewall(situation, open_to_clients(settings))
        login, uploaded = base.login(situation)
        pulumi.Output.all(situation, deployment_id, wall.id).apply(
            lambda known: _delete_former_firewall(credentials, *known)
        )

        about, running, tags = base.about, situation.plan.running, situation.plan.tags
        first_keys = self._first_keys(name, running)
        droplet = machine.GpuDroplet(
            f"{name}-gpu",
            {
                **about,
                "name": deployment_id.apply(droplet_name),
                "size": str(offer.size),
                "region": str(offer.region),
                "image": offer.image,
                "hourlyUsd": offer.hourly_usd,
                "alternatives": [list(astuple(one.choice)) for one in offer.alternatives],
                "job": leases.job_in_environment() or "",
                "stockAdvice": "" if offer.in_stock else offer.obstacle,
                "soldOut": all(one.sold_out for one in offer.every),
                "keyFingerprint": uploaded.fingerprint,
                "firstKeys": pulumi.Output.secret(first_keys),
                "running": running,
                "fitting": situation.apply(lambda found: [str(one.id) for one in found.fitting]),
                "tags": tags,
                "plannedAt": situation.planned_at,
                "takenOver": situation.apply(lambda found: self._take_from_provider(name, found)),
            },
            pulumi.ResourceOptions(parent=self, depends_on=[wall]),
        )
        droplet_id = _foreseen(droplet.output("dropletId"), situation, lambda kept: str(kept.id))
        address = _foreseen(droplet.output("address"), situation, lambda kept: kept.public_address)
        host_key = _foreseen(
            droplet.output("hostKey"), situation, lambda _: first_keys["lasting"]["public"]
        )
        hourly_usd = situation.apply(
            lambda found: (
                found.hourly_usd
                if found.fitting or not offer.alternatives
                else droplet.output("hourlyUsd")
            )
        )
        size = situation.apply(
            lambda found: found.fitting[-1].size if found.fitting else droplet.output("size")
        )
        access = {
            "address": address,
            "user": "root",
            "privateKey": login.private_key,
            "hostKeys": [host_key],
        }
        guard = resources.DropletGuard(
            resources.DropletGuardProvider(),
            f"{name}-guard",
            {
                **about,
                **{key: droplet.output(key) for key in machine.FOR_THE_GUARD},
                "dropletId": droplet_id,
                "access": access,
                "apiUrl": account.api_for(credentials).url,
                "guardToken": _secret(settings.guard_token),
                "notifyUrl": _secret(settings.notify_url),
                "watchdog": watchdog.digest(settings.target),
                "armed": True,
                "tags": tags,
                "retag": situation.retag,
                "alone": situation.alone,
            },
            child,
        )
        host = TritonHost(
            name,
            settings=settings,
            release=release,
            access=access,
            machine_id=droplet_id,
            rented=True,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[guard, wall]),
        )
        handover = machine.Handover(
            machine.HandoverProvider(),
            f"{name}-handover",
            {
                **about,
                "dropletId": droplet_id,
                "hourlyUsd": hourly_usd,
                "alone": situation.alone,
                "proved": host.outputs["release"],
            },
            child,
        )
        self.publish(
            release,
            {
                **host.outputs,
                **({month_id.OUTPUT: situation.month_id} if settings.monthly_budget_usd else {}),
                "hourlyUsd": hourly_usd,
                "expiresAt": situation.apply(lambda found: _expiry(credentials, found, handover)),
                "deploymentId": deployment_id,
                "dropletId": droplet_id,
                "size": size,
                "sshAddress": address,
                "sshHostKey": host_key,
                "sshPrivateKey": login.private_key,
            },
        )

    def _first_keys(self, name: str, running: pulumi.Output[bool]) -> dict[str, Any]:
        """The host keys of a droplet that replaces no other."""
        child = pulumi.ResourceOptions(parent=self)
        rental = resources.Rental(
            resources.RentalProvider(), f"{name}-rental", {"running": running}, child
        )
        # States of version 1 have these two keepers as well.
        lasting = pulumi.ResourceOptions(ignore_changes=["keepers.size", "keepers.region"])
        keepers: Keepers = {"rental": rental.id}
        pairs = {
            kind: SshKeyPair(f"{name}-{suffix}", keepers=keepers, opts=child.merge(lasting))
            for kind, suffix in (("oneUse", "one-use-host-key"), ("lasting", "host-key"))
        }
        return {
            kind: {"private": pair.private_key, "public": pair.public_key}
            for kind, pair in pairs.items()
        }

    def _take_from_provider(self, name: str, found: Situation) -> pulumi.Input[str]:
        """Version 1 had Pulumi's provider own the droplet. Reading it by that name ends this."""
        if not found.providers_droplet:
            return ""
        import pulumi_digitalocean as digitalocean  # Slow to import.

        child = pulumi.ResourceOptions(parent=self)
        return digitalocean.Droplet.get(f"{name}-droplet", found.providers_droplet, opts=child).id


def _foreseen(
    actual: pulumi.Output[str],
    situation: pulumi.Output[Situation],
    of_kept: Callable[[Droplet], pulumi.Input[str]],
) -> pulumi.Output[str]:
    """`actual`, or where a preview lacks it, what the droplet that stays has.

    Otherwise the preview would show all that is on that droplet as replaced.
    """
    if not pulumi.runtime.is_dry_run():
        return actual
    return pulumi.Output.all(actual.is_known(), situation).apply(
        lambda both: actual if both[0] or not both[1].fitting else of_kept(both[1].fitting[-1])
    )


def _delete_former_firewall(
    credentials: Mapping[str, str], found: Situation, deployment_id: str, firewall_id: str
) -> None:
    if found.stray_firewall and not pulumi.runtime.is_dry_run():
        strays.delete_other_firewalls(account.api_for(credentials), deployment_id, firewall_id)


def _expiry(
    credentials: Mapping[str, str], found: Situation, handover: machine.Handover
) -> pulumi.Input[str | None]:
    """The tags know how long two droplets ran, and which of several sizes was rented."""

    def from_tags(deployment_id: str) -> str | None:
        with suppress(TritonupError):
            live = droplets.live(account.api_for(credentials), deployment_id)
            if live and live.ledger:
                return expires_at(live.ledger)
        return found.plan.expires_at

    if (found.alone and not found.has_choice) or pulumi.runtime.is_dry_run():
        return found.plan.expires_at
    return handover.id.apply(from_tags)


def _secret(value: SecretStr | None) -> pulumi.Output[str]:
    return pulumi.Output.secret(value.get_secret_value().strip() if value else "")
