"""`tritonup reap`: tear down what is past its limits."""

import json
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tritonup import wake
from tritonup.errors import SettingsError, TritonupError
from tritonup.guard import policy, servers, teardown, words
from tritonup.guard.errors import ElsewhereError, GuardError
from tritonup.guard.ledger import Identity
from tritonup.guard.servers import ALL_REGIONS, PastServer
from tritonup.guard.teardown import TeardownOrder, TeardownResult
from tritonup.settings.stack_file import ProjectFiles
from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack
from tritonup.stack.survey import Survey, renamed_hints, survey
from tritonup.state import RecordedDeployment
from tritonup.targets import CLOUDS
from tritonup_cli import options
from tritonup_cli.guard.reaper import Reaper, describe
from tritonup_cli.options import DeploymentOption, JsonOption

Cloud = StrEnum("Cloud", list(CLOUDS))  # type: ignore[misc]


def reap(
    stack: Annotated[
        str | None,
        typer.Option("--stack", "-s", help="Only this stack; by default all in the account."),
    ] = None,
    now: Annotated[
        bool, typer.Option("--now", help="Tear down --stack or --deployment, whatever its limits.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Change nothing.")] = False,
    deployment: DeploymentOption = None,
    cloud: Annotated[Cloud | None, typer.Option(help="Only this cloud.")] = None,
    region: Annotated[
        list[str] | None,
        typer.Option(help="A region to search, or `all`; by default the configured ones."),
    ] = None,
    timeout: Annotated[
        int,
        typer.Option(
            parser=options.seconds, metavar="DURATION", help="How long to wait for each deletion."
        ),
    ] = "15m",  # type: ignore[assignment]
    as_json: JsonOption = False,
    destroy: Annotated[
        bool | None,
        typer.Option(
            "--destroy/--no-destroy",
            help="Then run `pulumi destroy`, which discards the API keys and the CA. By default "
            "only --now does, on a stack without a front door.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Tear down every deployment that is past a limit. Run it from cron or CI."""
    if now and not (stack or deployment):
        raise typer.BadParameter("--now needs --stack or --deployment")

    def report(line: str) -> None:
        typer.echo(line, err=as_json)

    stacks = _stacks(stack, required=now and not deployment)
    named = stacks[0] if stack and stacks else None
    if named and named.rents_nothing and not deployment:
        raise GuardError(f"The stack `{named.name}` rents nothing. `pulumi destroy` removes it.")

    def wanted(identity: Identity) -> bool:
        if deployment:  # Its tags may have a former name.
            return deployment == identity.deployment_id
        return named.may_own(identity) if named else stack in (None, identity.stack)

    only = cloud.value if cloud else named.cloud if named else None
    found = survey(stacks, only=only, regions=region or ())
    # Without --stack, --region leaves out the stacks elsewhere on purpose.
    everywhere = named or not region or ALL_REGIONS in region
    sought = [
        recorded
        for one in stacks
        for recorded in one.recorded
        if only in (None, recorded.cloud)
        and deployment in (None, recorded.deployment_id)
        and (everywhere or recorded.region in (None, *(region or ())))
    ]
    # A `destroy` that was killed leaves the id in the state, and nothing by which to know the team.
    rented = [recorded for recorded in sought if not now or recorded.server_ids]
    elsewhere = _account_for(rented, found)
    chosen = [server for server in found.servers if wanted(server.identity)]
    if named and not chosen and not sought:
        named.require_file()
        named.require_target()
        if not deployment and not found.problems:
            try:
                named.require_none_among(found.servers)
            except GuardError as doubt:
                found.problems.append(str(doubt))
    if now and named and not deployment:
        own = [one for one in chosen if named.holds(one.identity)]
        found.problems += [_namesake(named, one) for one in chosen if not own]
        chosen = own
    concerned = (
        [named] if named else [s for s in stacks if any(s.holds(o.identity) for o in chosen)]
    )
    waking = [one for one in concerned if now and one.plain_outputs.get(wake.OUTPUT)]
    destroying = now and not waking if destroy is None else destroy
    reaper = Reaper(stacks, dry_run=dry_run, timeout=timeout, report=report, destroying=destroying)
    outcomes = reaper.run(chosen, TeardownOrder(policy.REQUEST) if now else None)
    for outcome in _self_deleted(found):
        if wanted(outcome.identity):
            report(describe(outcome))
            outcomes.append(outcome)
    if not outcomes and not found.problems:
        whose = f" of `{stack}`" if stack else ""
        report(f"No deployment{whose} has a server in {found.places}.")
        if stack and not sought and not deployment:
            for hint in renamed_hints(found.servers):
                report(hint)
    if now and not chosen and not dry_run:
        if deployment:
            found.problems.append(f"No server has the deployment id {deployment}.")
        elif (
            destroying and named and (named.state is None or elsewhere or not reaper.destroy(named))
        ):
            why = ": its state cannot be read" if named.state is None else ""
            found.problems.append(f"The stack `{named.name}` was not destroyed{why}.")

    for one in () if destroying or dry_run else waking:
        report(
            f"The front door of `{one.name}` stays and bills. The next request, or the `awake` "
            "hours, wake another GPU, and `tritonup sleep` ends those hours for today. To remove "
            "the whole stack, add --destroy."
        )

    if as_json:
        listed = [_as_json(outcome) for outcome in outcomes]
        content = {"servers": listed, "destroyed": reaper.destroyed, "problems": found.problems}
        typer.echo(json.dumps(content, indent=2))
    for problem in found.problems:
        typer.echo(f"error: {problem}", err=True)
    if found.problems or any(outcome.problems for outcome in outcomes):
        raise typer.Exit(1)


def _stacks(name: str | None, *, required: bool) -> Sequence[GuardedStack]:
    """Those of the project in this folder. Tags are enough, so there need be none."""
    try:
        project = ProjectFiles.find(Path.cwd())
    except SettingsError:
        if required:
            raise
        return []
    names = [name] if name else project.stack_names()
    return [GuardedStack(Stack(project, one)) for one in names]


def _account_for(sought: Sequence[RecordedDeployment], found: Survey) -> bool:
    """Note each doubt, and go on. Returns whether one is in another team or account."""
    elsewhere = False
    for recorded in sought:
        try:
            found.account_for(recorded)
        except TritonupError as doubt:
            found.problems.append(str(doubt))
            elsewhere |= isinstance(doubt, ElsewhereError)
    return elsewhere


def _self_deleted(found: Survey) -> list[TeardownResult]:
    alive = {server.identity.deployment_id for server in found.servers}
    reports: dict[Identity, PastServer] = {}
    for cloud in found.clouds:
        with suppress(GuardError):  # These are news, and nothing bills for want of them.
            reports.update(cloud.self_deleted())
    return [
        TeardownResult(who, end.name, teardown.GONE, end.cause, end.when, end.spent_usd)
        for who, end in reports.items()
        if who.deployment_id not in alive
    ]


def _namesake(stack: GuardedStack, server: servers.RentedServer) -> str:
    return (
        f"{stack.doubt(server)} If it is yours, run "
        f"`tritonup reap --now --deployment {server.identity.deployment_id}`."
    )


def _as_json(outcome: TeardownResult) -> dict[str, object]:
    return {
        "project": outcome.identity.project,
        "stack": outcome.identity.stack,
        "deploymentId": outcome.identity.deployment_id,
        "server": outcome.server,
        "state": outcome.state,
        "cause": outcome.cause,
        "endsAt": words.iso(outcome.ends),
        "spentUsd": None if outcome.spent_usd is None else round(outcome.spent_usd, 4),
        "guard": outcome.guard,
        "problems": outcome.problems,
        "notes": outcome.notes,
    }
