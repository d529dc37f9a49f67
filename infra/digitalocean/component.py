"""The resources of a droplet deployment, in the order in which they must exist."""

import base64
import hashlib
import re

import pulumi
import pulumi_digitalocean as digitalocean
from pydantic import SecretStr

from infra.deployment import Deployment
from infra.digitalocean import account, firewall, preflight, resources
from infra.host import TritonHost, check_deployable
from infra.keys import Keepers, SshKeyPair
from provisioning import hostkey, watchdog
from provisioning.credentials import KeyPair
from tritonup.guard.droplet_tags import deployment_tag
from tritonup.repository import Release
from tritonup.settings.digitalocean import DigitalOceanSettings


class DigitalOcean(Deployment):
    """Rents a droplet, arms its cost guard, and serves a release on it."""

    def __init__(
        self,
        name: str,
        *,
        settings: DigitalOceanSettings,
        release: Release,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        check_deployable(settings, release)
        credentials = account.configured()
        offer = preflight.vet(settings, credentials)
        super().__init__(name, opts)
        child = pulumi.ResourceOptions(parent=self)
        secret_account = pulumi.Output.secret(credentials)

        deployment_id = resources.DeploymentTag(
            resources.DeploymentTagProvider(),
            f"{name}-tag",
            {"account": secret_account, "exists": True},
            child,
        ).id
        plan = preflight.plan_tags(settings, credentials, offer, deployment_id)
        cleared_name = pulumi.Output.all(deployment_id, plan).apply(
            lambda both: account.resource_name(both[0])
        )
        # Attached by tag, so that it covers the droplet from its first second.
        wall = digitalocean.Firewall(
            f"{name}-firewall",
            name=cleared_name,
            tags=[deployment_id.apply(deployment_tag)],
            inbound_rules=firewall.inbound_rules(settings.port, settings.allowed_cidrs),
            outbound_rules=firewall.outbound_rules(),
            opts=child,
        )
        login = SshKeyPair(f"{name}-login-key", opts=child)
        uploaded = digitalocean.SshKey(
            f"{name}-ssh-key",
            name=cleared_name,
            public_key=login.public_key,
            opts=child,
        )

        # Each droplet gets host keys of its own, and a new `user_data` replaces a droplet.
        rental = resources.Rental(
            resources.RentalProvider(),
            f"{name}-rental",
            {"running": plan.apply(lambda planned: planned.running)},
            child,
        )
        machine: Keepers = {"size": settings.size, "region": settings.region, "rental": rental.id}
        one_use = SshKeyPair(f"{name}-one-use-host-key", keepers=machine, opts=child)
        lasting = SshKeyPair(f"{name}-host-key", keepers=machine, opts=child)
        droplet = digitalocean.Droplet(
            f"{name}-droplet",
            name=deployment_id.apply(_droplet_name),
            size=settings.size,
            region=settings.region,
            image=offer.image,
            # Not `uploaded.fingerprint`: uploading the key again must not look like a new key.
            ssh_keys=[login.public_key.apply(_fingerprint)],
            tags=plan.apply(lambda planned: planned.tags),
            user_data=pulumi.Output.all(one_use.private_key, one_use.public_key).apply(
                lambda pair: hostkey.user_data(KeyPair(*pair))
            ),
            opts=pulumi.ResourceOptions(
                parent=self,
                depends_on=[wall, uploaded],
                # Two at once would bill twice, and a quota is often one.
                delete_before_replace=True,
                # Either can be turned on in the console, and undoing that takes a new droplet.
                ignore_changes=["ipv6", "monitoring"],
                additional_secret_outputs=["userData"],
            ),
        )

        access = {
            "address": droplet.ipv4_address,
            "user": "root",
            "privateKey": login.private_key,
            "hostKeys": [lasting.public_key],
        }
        guard = resources.DropletGuard(
            resources.DropletGuardProvider(),
            f"{name}-guard",
            {
                "account": secret_account,
                "deploymentId": deployment_id,
                "dropletId": droplet.id,
                "access": access,
                "oneUseKey": one_use.public_key,
                "hostPrivateKey": lasting.private_key,
                "apiUrl": account.api_for(credentials).url,
                "guardToken": _secret(settings.guard_token),
                "notifyUrl": _secret(settings.notify_url),
                "watchdog": watchdog.digest(),
                "armed": True,
            },
            child,
        )
        host = TritonHost(
            name,
            settings=settings,
            release=release,
            access=access,
            machine_id=droplet.id,
            rented=True,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[guard, wall]),
        )
        self.publish(
            release,
            {
                **host.outputs,
                "hourlyUsd": offer.hourly_usd,
                "expiresAt": plan.apply(lambda planned: planned.expires_at),
                "deploymentId": deployment_id,
                "dropletId": droplet.id,
                "sshAddress": droplet.ipv4_address,
                "sshHostKey": lasting.public_key,
                "sshPrivateKey": login.private_key,
            },
        )


def _droplet_name(deployment_id: str) -> str:
    # It becomes the host's name, which may have 63 characters.
    words = re.sub(r"[^a-z0-9]+", "-", f"{pulumi.get_project()}-{pulumi.get_stack()}".lower())
    return f"{words[:50].strip('-')}-{deployment_id[:8]}".lstrip("-")


def _fingerprint(public_key: str) -> str:
    blob = base64.b64decode(public_key.split()[1])
    return hashlib.md5(blob, usedforsecurity=False).digest().hex(":")


def _secret(value: SecretStr | None) -> pulumi.Output[str]:
    return pulumi.Output.secret(value.get_secret_value().strip() if value else "")
