"""Proof that a deployment has no server. In another team, account or region, none would show."""

from collections.abc import Sequence
from contextlib import suppress

from botocore.exceptions import ClientError

from tritonup.guard import droplet_tags, droplets
from tritonup.guard.digitalocean import Api
from tritonup.guard.endpoints import Aws
from tritonup.guard.errors import GuardError
from tritonup.guard.servers import DropletServer, EndpointServer, Server
from tritonup.sagemaker.account import explained
from tritonup_cli.guard.region import Region
from tritonup_cli.guard.state import AWS, DIGITALOCEAN, Held


class ElsewhereError(GuardError):
    """The credentials are not those of the team or account in which a deployment was made."""


def look_again(held: Held, searched: Sequence[Api | Aws]) -> list[Server]:
    """The servers of a deployment that no listing showed. Raises unless none means gone."""
    doubts = []
    for cloud in searched:
        if isinstance(cloud, Api) and held.cloud != AWS:
            if found := _droplets(cloud, held):
                return found
            if _is_its_team(cloud, held.deployment_id):
                return []
            doubts.append(
                "The DigitalOcean token's team has no trace of it. Use a token of the team in "
                "which it was made; if you deleted all of it by hand, `pulumi destroy` says more."
            )
        elif isinstance(cloud, Region) and held.cloud != DIGITALOCEAN:
            if held.region not in (None, cloud.region):
                continue
            if held.account_id not in (None, cloud.account_id):
                doubts.append(
                    f"It is in the AWS account {held.account_id}, and your credentials are for "
                    f"{cloud.account_id}. Sign in to the first, or set AWS_PROFILE."
                )
            elif held.endpoint_name:
                return _endpoints(cloud, held.endpoint_name, held.deployment_id)
            elif _has_its_log(cloud, held.deployment_id):
                return []
            else:
                doubts.append(
                    f"The AWS account {cloud.account_id} shows no trace of it in {cloud.region}. "
                    "Use the account and the region in which it was made."
                )
    place = f"{held.region} on AWS" if held.region else "DigitalOcean"
    unsearched = f"It is in {place}, which was not searched. Check your credentials and --region."
    raise (ElsewhereError if doubts else GuardError)(
        f"The deployment {held.deployment_id} cannot be confirmed as gone, and may still bill. "
        + " ".join(dict.fromkeys(doubts) or [unsearched])
    )


def _droplets(api: Api, held: Held) -> list[Server]:
    """Raises for a droplet that has lost the deployment's tag, since that one is not gone."""
    numbers = set(held.droplet_ids)
    if partly_tagged := droplets.live(api, held.deployment_id):
        numbers.add(partly_tagged.id)
    found = (droplets.read(api, number, held.deployment_id) for number in sorted(numbers))
    return [DropletServer(api, droplet) for droplet in found if droplet]


def _endpoints(region: Region, name: str, deployment_id: str) -> list[Server]:
    endpoint = region.read(name, deployment_id)
    if endpoint is None:
        return []
    if endpoint.identity is None:  # Its tags can go a moment before it does.
        raise GuardError(f"The endpoint {name} is being deleted. Ask again in a minute.")
    return [EndpointServer(region, endpoint, endpoint.identity)]


def _is_its_team(api: Api, deployment_id: str) -> bool:
    if any(droplet_tags.belongs(tag, deployment_id) for tag in api.tags()):
        return True
    from infra.digitalocean.account import UNTAGGED  # Pulumi is slow to import.

    return any(kind.ids(api, deployment_id) for kind in UNTAGGED)


def _has_its_log(region: Region, deployment_id: str) -> bool:
    """The guard's log group outlives the endpoint, and has the id in its name."""
    with explained("look for the deployment's log"), suppress(ClientError):
        pages = region.client("logs").get_paginator("describe_log_groups")
        groups = pages.paginate(logGroupNamePrefix="/aws/lambda/tritonup-")
        return any(deployment_id in name for name in groups.search("logGroups[].logGroupName"))
    return False
