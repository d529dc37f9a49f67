"""Find the accounts and regions to look in, and the deployments there."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from os import environ
from typing import Annotated

import boto3
import typer
from botocore.exceptions import BotoCoreError

from tritonup.errors import TritonupError
from tritonup.guard import servers
from tritonup.guard.digitalocean import TOKEN_VARIABLES, Api
from tritonup.guard.endpoints import Aws, AwsError
from tritonup.guard.errors import GuardError
from tritonup.guard.servers import Server
from tritonup_cli.guard.stacks import AWS, DIGITALOCEAN, GuardedStack

ALL_REGIONS = "all"
# What a region answers when the account has not opted in to it.
_NOT_ENABLED = ("UnrecognizedClientException", "InvalidClientTokenId")

DeploymentOption = Annotated[
    str | None, typer.Option(metavar="ID", help="The deployment's id, when the state is lost.")
]


@dataclass
class Survey:
    """`problems` names the places that could not be searched."""

    clouds: list[Api | Aws] = field(default_factory=list)
    servers: list[Server] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def survey(
    stacks: Sequence[GuardedStack], *, only: str | None = None, regions: Sequence[str] = ()
) -> Survey:
    """Search with the environment's credentials and with those in the stacks' configuration."""
    found = Survey()
    candidates: dict[tuple[str | None, ...], Api | Aws] = {}
    for cloud, connect in ((DIGITALOCEAN, _digitalocean), (AWS, _aws)):
        if only in (None, cloud):
            # Asked about one stack, its own configuration says where to look.
            own = [stack for stack in stacks if stack.cloud == cloud]
            for stack in own if only and len(own) == len(stacks) == 1 else [None, *own]:
                try:
                    candidates |= connect(stack, regions)
                except (TritonupError, BotoCoreError) as error:
                    found.problems.append(str(error))
    if not candidates and not found.problems:
        ways = {DIGITALOCEAN: "DIGITALOCEAN_TOKEN", AWS: "AWS credentials and a region"}
        needed = ways[only] if only else " or ".join(ways.values())
        found.problems.append(f"There is no cloud to look in. Set {needed}.")
    with ThreadPoolExecutor(8) as pool:
        searches = [(cloud, pool.submit(servers.find, cloud)) for cloud in candidates.values()]
    unique: dict[tuple[str, str], Server] = {}
    closed_regions = []
    for searched, search in searches:
        try:
            unique |= {(one.identity.deployment_id, one.name): one for one in search.result()}
            found.clouds.append(searched)
        except GuardError as error:
            if (
                ALL_REGIONS in regions
                and isinstance(error, AwsError)
                and error.code in _NOT_ENABLED
            ):
                closed_regions.append(str(error))
            else:
                found.problems.append(str(error))
    if not any(isinstance(cloud, Aws) for cloud in found.clouds):
        found.problems += closed_regions[:1]  # All of them: so it is the credentials.
    found.servers, found.problems = list(unique.values()), list(dict.fromkeys(found.problems))
    return found


def survey_one(stack: GuardedStack, deployment_id: str | None = None) -> Survey:
    """The servers of one stack. Raises unless every place that could hold one has answered."""
    found = survey([stack], only=stack.cloud)
    if found.problems:
        raise GuardError("\n".join(found.problems))
    if deployment_id:
        found.servers = of_deployment(found.servers, deployment_id)
    else:
        found.servers = stack.own(found.servers)
        if not found.servers:
            stack.require_file()
    return found


def of_deployment(among: Iterable[Server], deployment_id: str) -> list[Server]:
    return [server for server in among if server.identity.deployment_id == deployment_id]


def _digitalocean(
    stack: GuardedStack | None, regions: Sequence[str]
) -> dict[tuple[str | None, ...], Api | Aws]:
    token = stack.config("digitalocean:token") if stack else None
    if not token and not any(map(environ.get, TOKEN_VARIABLES)):
        return {}
    api = Api.from_environment(token, stack.config("digitalocean:apiEndpoint") if stack else None)
    return {(DIGITALOCEAN, token, api.url): api}


def _aws(
    stack: GuardedStack | None, regions: Sequence[str]
) -> dict[tuple[str | None, ...], Api | Aws]:
    keys = ("aws:profile", "aws:accessKey", "aws:secretKey", "aws:token")
    profile, key, secret, token = (stack.config(name) if stack else None for name in keys)
    session = boto3.Session(key, secret, token, profile_name=profile)
    if session.get_credentials() is None:
        return {}
    if ALL_REGIONS in regions:
        regions = session.get_available_regions("sagemaker")
    elif not regions:
        configured = stack and (stack.config("region") or stack.config("aws:region"))
        # The setting, or the profile's region, may have changed since the last `up`.
        deployed = stack and stack.plain_outputs.get("region")
        usual = configured or environ.get("AWS_REGION") or session.region_name
        regions = [region for region in (usual, deployed) if region]
    return {(AWS, profile, key, region): Aws(session, region) for region in regions}
