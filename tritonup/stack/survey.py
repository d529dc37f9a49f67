"""Find the accounts and regions to look in, and the deployments there."""

from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pkgutil import resolve_name

from tritonup.errors import TritonupError
from tritonup.guard.errors import ClosedRegionError, ElsewhereError, GuardError
from tritonup.guard.servers import ALL_REGIONS, CloudAccount, PastServer, RentedServer
from tritonup.stack.guarded import GuardedStack
from tritonup.state import RecordedDeployment
from tritonup.targets import CLOUDS


@dataclass
class Survey:
    """`problems` names the places that could not be searched."""

    clouds: list[CloudAccount] = field(default_factory=list)
    servers: list[RentedServer] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    alike: list[RentedServer] = field(default_factory=list)
    """Where one stack was sought: servers of other projects' stacks of that name."""

    @property
    def places(self) -> str:
        """Where it looked, to follow "in"."""
        regions: dict[str, set[str]] = {}
        for account in self.clouds:
            regions.setdefault(account.owner, set()).add(account.region)
        places = (f"{owner} {', '.join(sorted(names))}" for owner, names in regions.items())
        return " or in ".join(map(str.strip, places))

    def past_server(self, deployment_id: str) -> PastServer | None:
        return next(filter(None, (one.past_server(deployment_id) for one in self.clouds)), None)

    def account_for(self, recorded: RecordedDeployment) -> None:
        """Raise unless the deployment's server is among `servers`, or is proved to be gone."""
        if of_deployment(self.servers, recorded.deployment_id):
            return
        cloud, doubts = CLOUDS.get(recorded.cloud or ""), []
        for account in self.clouds:
            if cloud is None or isinstance(account, resolve_name(cloud.account)):
                try:
                    if (found := account.look_again(recorded)) is not None:
                        self.servers += found
                        return
                except ElsewhereError as doubt:
                    doubts.append(str(doubt))
        place = " on ".join(filter(None, (recorded.region, cloud.title if cloud else "a cloud")))
        unsearched = (
            f"It is in {place}, which was not searched. Check your credentials and --region."
        )
        raise (ElsewhereError if doubts else GuardError)(
            f"The deployment {recorded.deployment_id} cannot be confirmed as gone, and may still "
            f"bill. {' '.join(dict.fromkeys(doubts)) or unsearched}"
        )


def survey(
    stacks: Sequence[GuardedStack],
    *,
    only: str | None = None,
    regions: Sequence[str] = (),
    patience: float = 60,
) -> Survey:
    """Search with the environment's credentials and with those in the stacks' configuration."""
    found, clouds = Survey(), [CLOUDS[only]] if only else CLOUDS.values()
    accounts: dict[tuple[str, Hashable], CloudAccount] = {}
    for cloud in clouds:
        # Asked about one stack, its own configuration says where to look.
        own = [stack for stack in stacks if cloud.name in stack.clouds]
        for stack in own if only and len(own) == len(stacks) == 1 else [None, *own]:
            try:
                reached = resolve_name(cloud.account).find(stack, regions, patience)
                accounts |= {(cloud.name, key): account for key, account in reached.items()}
            except TritonupError as error:
                found.problems.append(str(error))
    if not accounts and not found.problems:
        needed = " or ".join(cloud.credentials for cloud in clouds)
        found.problems.append(f"There is no cloud to look in. Set {needed}.")
    with ThreadPoolExecutor(8) as pool:
        searches = [(account, pool.submit(account.servers)) for account in accounts.values()]
    unique: dict[tuple[str, str], RentedServer] = {}
    closed: dict[str, str] = {}
    for account, search in searches:
        try:
            unique |= {(one.identity.deployment_id, one.name): one for one in search.result()}
            found.clouds.append(account)
        except GuardError as error:
            if ALL_REGIONS in regions and isinstance(error, ClosedRegionError):
                closed.setdefault(account.owner, str(error))
            else:
                found.problems.append(str(error))
    # Where every region is closed, it is the credentials.
    open_to = {account.owner for account in found.clouds}
    found.problems += [error for owner, error in closed.items() if owner not in open_to]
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
    sought = [one for one in stack.recorded if deployment_id in (None, one.deployment_id)]
    if deployment_id:
        found.servers = of_deployment(everyones, deployment_id)
        sought = sought or [RecordedDeployment(deployment_id)]
    else:
        found.servers = stack.own(everyones)
    for recorded in sought:
        found.account_for(recorded)
    if not sought and not found.servers:
        stack.require_none_among(everyones)
        found.alike = [one for one in everyones if one.identity.stack == stack.name]
    return found


def renamed_hints(others: Iterable[RentedServer]) -> list[str]:
    """For a stack whose server was not found. Tags keep the names of the last `pulumi up`."""
    return [
        f"The {one.name} of {one.identity} is running. If you have renamed that project or stack, "
        f"add `--deployment {one.identity.deployment_id}`."
        for one in others
    ]


def of_deployment(among: Iterable[RentedServer], deployment_id: str) -> list[RentedServer]:
    return [server for server in among if server.identity.deployment_id == deployment_id]
