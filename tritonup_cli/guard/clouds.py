"""Find the accounts and regions to look in, and the deployments there."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from os import environ
from typing import Annotated

import boto3
import typer
from botocore.exceptions import BotoCoreError

from tritonup.errors import TritonupError
from tritonup.guard import droplets, servers
from tritonup.guard.digitalocean import TOKEN_VARIABLES, Api
from tritonup.guard.droplet_tags import Ending
from tritonup.guard.endpoints import Aws, AwsError
from tritonup.guard.errors import GuardError
from tritonup.guard.servers import Server
from tritonup_cli.guard import absence, options
from tritonup_cli.guard.region import Region
from tritonup_cli.guard.stacks import GuardedStack
from tritonup_cli.guard.state import AWS, DIGITALOCEAN, Held

ALL_REGIONS = "all"
# What a region answers when the account has not opted in to it.
_NOT_ENABLED = ("UnrecognizedClientException", "InvalidClientTokenId")

_Candidates = dict[tuple[str | None, ...], Api | Aws]

DeploymentOption = Annotated[
    str | None,
    typer.Option(
        parser=options.deployment_id,
        metavar="ID",
        help="The deployment's id, when the state is lost.",
    ),
]


@dataclass
class Survey:
    """`problems` names the places that could not be searched."""

    clouds: list[Api | Aws] = field(default_factory=list)
    servers: list[Server] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    alike: list[Server] = field(default_factory=list)
    """Where one stack was sought: servers of other projects' stacks of that name."""

    @property
    def places(self) -> str:
        """Where it looked, to follow "in"."""
        regions = sorted({one.region for one in self.clouds if isinstance(one, Aws)})
        teams = any(isinstance(one, Api) for one in self.clouds)
        places = ["the DigitalOcean token's team"] if teams else []
        places += [f"the AWS account's {', '.join(regions)}"] if regions else []
        return " or in ".join(places)

    def last_ending(self, deployment_id: str) -> Ending | None:
        """The latest report of a droplet that deleted itself."""
        apis = (one for one in self.clouds if isinstance(one, Api))
        return next(filter(None, (droplets.last_ending(api, deployment_id) for api in apis)), None)

    def account_for(self, held: Held) -> None:
        """Raise unless the deployment's server is among `servers`, or is proved to be gone."""
        if not of_deployment(self.servers, held.deployment_id):
            self.servers += absence.look_again(held, self.clouds)


def survey(
    stacks: Sequence[GuardedStack],
    *,
    only: str | None = None,
    regions: Sequence[str] = (),
    patience: float = 60,
) -> Survey:
    """Search with the environment's credentials and with those in the stacks' configuration."""
    found = Survey()
    candidates: _Candidates = {}
    connections: dict[str, Callable[[GuardedStack | None], _Candidates]] = {
        DIGITALOCEAN: partial(_digitalocean, patience=patience),
        AWS: partial(_aws, regions=regions),
    }
    for cloud, connect in connections.items():
        if only in (None, cloud):
            # Asked about one stack, its own configuration says where to look.
            own = [stack for stack in stacks if cloud in stack.clouds]
            for stack in own if only and len(own) == len(stacks) == 1 else [None, *own]:
                try:
                    candidates |= connect(stack)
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


def survey_one(
    stack: GuardedStack, deployment_id: str | None = None, *, patience: float = 60
) -> Survey:
    """The servers of one stack. It gives none only where that is proved, and otherwise raises."""
    found = survey([stack], only=stack.cloud, patience=patience)
    if found.problems:
        stack.require_target()
        raise GuardError("\n".join(found.problems))
    everyones = found.servers
    sought = [one for one in stack.held if deployment_id in (None, one.deployment_id)]
    if deployment_id:
        found.servers = of_deployment(everyones, deployment_id)
        sought = sought or [Held(deployment_id)]
    else:
        found.servers = stack.own(everyones)
    for held in sought:
        found.account_for(held)
    if not sought and not found.servers:
        stack.require_none_among(everyones)
        found.alike = [one for one in everyones if one.identity.stack == stack.name]
    return found


def renamed_hints(others: Iterable[Server]) -> list[str]:
    """For a stack whose server was not found. Tags keep the names of the last `pulumi up`."""
    return [
        f"The {one.name} of {one.identity} is running. If you have renamed that project or stack, "
        f"add `--deployment {one.identity.deployment_id}`."
        for one in others
    ]


def of_deployment(among: Iterable[Server], deployment_id: str) -> list[Server]:
    return [server for server in among if server.identity.deployment_id == deployment_id]


def _digitalocean(stack: GuardedStack | None, patience: float) -> _Candidates:
    token = stack.config("digitalocean:token") if stack else None
    if not token and not any(map(environ.get, TOKEN_VARIABLES)):
        return {}
    url = stack.config("digitalocean:apiEndpoint") if stack else None
    api = Api.from_environment(token, url, patience=patience)
    return {(DIGITALOCEAN, token, api.url): api}


def _aws(stack: GuardedStack | None, regions: Sequence[str]) -> _Candidates:
    keys = ("aws:profile", "aws:accessKey", "aws:secretKey", "aws:token")
    profile, key, secret, token = (stack.config(name) if stack else None for name in keys)
    session = boto3.Session(key, secret, token, profile_name=profile)
    if session.get_credentials() is None:
        return {}
    if ALL_REGIONS in regions:
        regions = session.get_available_regions("sagemaker")
    elif not regions:
        # The setting, or the profile's region, may have changed since the last `up`.
        regions = [one.region for one in stack.held if one.region] if stack else []
    if not regions:
        configured = stack and (stack.config("region") or stack.config("aws:region"))
        usual = configured or environ.get("AWS_REGION") or session.region_name
        regions = [usual] if usual else []
    return {(AWS, profile, key, region): Region(session, region) for region in regions}
