"""`tritonup alerts`: receive webhooks, and delete a stack's server when one calls for it."""

import os
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tritonup.errors import TritonupError
from tritonup.guard import policy, teardown, words
from tritonup.guard.alerts import sns
from tritonup.guard.alerts.alert import Alert
from tritonup.guard.alerts.journal import Journal
from tritonup.guard.alerts.receiver import AlertSource, Receiver
from tritonup.guard.alerts.shared_secret import SharedSecret
from tritonup.guard.errors import GuardError, LedgerError
from tritonup.guard.servers import RentedServer
from tritonup.guard.teardown import TeardownOrder
from tritonup.paths import state_dir
from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack
from tritonup.stack.survey import of_deployment, survey, survey_one
from tritonup.targets import CLOUDS
from tritonup_cli.guard.reaper import Reaper
from tritonup_cli.options import DeploymentOption, StackOption

SECRET_VARIABLE = "TRITONUP_ALERT_SECRET"
_SHORTEST_SECRET = 16
_TEARDOWN_SECONDS = 900


def alerts(
    stack: StackOption = None,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT")] = "127.0.0.1:9095",
    sns_topic: Annotated[
        list[str] | None, typer.Option(metavar="ARN", help="An SNS topic to accept.")
    ] = None,
    sns_name: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A Budget or an alarm that counts; by default any."),
    ] = None,
    journal: Annotated[
        Path | None, typer.Option(help="The file that keeps accepted alerts across restarts.")
    ] = None,
    deployment: DeploymentOption = None,
    destroy: Annotated[
        bool,
        typer.Option(
            "--destroy", help="Then run `pulumi destroy`, which discards the API keys and the CA."
        ),
    ] = False,
) -> None:
    """Delete a stack's server on an alert from SNS, from Alertmanager or in a signed request.

    The last two need a secret in TRITONUP_ALERT_SECRET.
    """
    address = re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", listen)
    if not address or int(address[2]) > 65535:
        raise typer.BadParameter("--listen takes HOST:PORT, such as 127.0.0.1:9095")
    for topic in sns_topic or ():
        if not sns.TOPIC.fullmatch(topic):
            raise typer.BadParameter(f"{topic} is not like arn:aws:sns:us-east-1:123456789012:NAME")
    found = Stack.find(stack)
    guarded = GuardedStack(found)
    if not guarded.clouds:
        found.settings()  # Says what is wrong with a stack that is missing or broken.
        raise GuardError(f"The stack `{guarded.name}` rents nothing. Name another with --stack.")
    sources = _sources(guarded, sns_topic or [], sns_name or [])
    path = journal or state_dir() / "alerts" / f"{found.project.name}.{guarded.name}.sqlite"
    kept = Journal(path)
    held = [one.deployment_id for one in guarded.recorded]
    act = partial(tear_down, found, deployment_id=deployment, held_before=held, destroy=destroy)
    try:
        receiver = Receiver((address[1], int(address[2])), sources, kept, act, _report)
    except OSError as error:
        raise GuardError(f"Cannot listen on {listen}: {error.strerror}. Change --listen.") from None
    with receiver, suppress(KeyboardInterrupt):
        origin = f"http://{listen.rpartition(':')[0]}:{receiver.server_address[1]}"
        _report(f"Listening for `{guarded.name}` at {', '.join(origin + p for p in sources)}")
        threading.Thread(target=_warn_of_obstacles, args=[guarded, deployment], daemon=True).start()
        receiver.serve_forever()


def tear_down(
    stack: Stack,
    alert: Alert,
    deployment_id: str | None = None,
    held_before: Sequence[str] = (),
    destroy: bool = False,
) -> None:
    """Raises unless the servers that the alert concerns are confirmed gone.

    `held_before` has the ids that the state held as the receiver started.
    """
    guarded = GuardedStack(stack)
    if guarded.state is None and not deployment_id and held_before:
        # The stack may have been renamed under the running receiver.
        running = {one.identity.deployment_id for one in survey([guarded]).servers}
        deployment_id = next((one for one in held_before if one in running), None)
    servers = _servers(guarded, alert, deployment_id)
    try:
        if servers or (alert.month_usd is None and alert.endpoint_name is None):
            _halt_wakes(guarded, alert, servers, deployment_id)
    finally:  # A front door that could not be stopped is no reason to keep a GPU.
        _delete(guarded, alert, servers, destroy=destroy)


def _halt_wakes(
    stack: GuardedStack, alert: Alert, servers: Sequence[RentedServer], deployment_id: str | None
) -> None:
    """A front door would rent the next GPU, and it has none to find while it is asleep."""
    if not any(CLOUDS[name].rentals for name in stack.clouds):
        return
    held = [deployment_id] if deployment_id else [one.deployment_id for one in stack.recorded]
    known = {*held, *(one.identity.deployment_id for one in servers)}
    for account in survey([stack], only=stack.cloud).clouds:
        raised = alert.raised + (round(account.now() - time.time()) if alert.by_own_clock else 0)
        for one in known:
            if alert.deployment_id in (None, one) and account.halt_wakes(one, raised):
                _report("The front door wakes no GPU until you run `tritonup wake`.")


def _delete(
    guarded: GuardedStack, alert: Alert, servers: Sequence[RentedServer], *, destroy: bool
) -> None:
    if not servers:
        _report(f"Nothing to tear down for: {alert.reason}. It concerns no running deployment.")
        return
    reaper = Reaper(
        [guarded], dry_run=False, timeout=_TEARDOWN_SECONDS, report=_report, destroying=destroy
    )
    outcomes = reaper.run(servers, TeardownOrder(policy.ALERT, alert.reason))
    if any(outcome.state == teardown.FAILED for outcome in outcomes):
        raise GuardError("a server is not confirmed as gone.")


def _servers(stack: GuardedStack, alert: Alert, deployment_id: str | None) -> list[RentedServer]:
    """Those to delete. Their id must be in the state, in the alert or on the command line."""
    known = deployment_id or (alert.deployment_id if stack.state is None else None)
    servers = [
        one
        for one in survey_one(stack, known).servers
        if (deployment_id or stack.may_own(one.identity)) and _concerns(alert, one)
    ]
    if servers and not known and stack.state is None:
        raise GuardError(
            f"{stack.doubt(servers[0])} Check `pulumi stack ls`. If the server is yours, start "
            f"the receiver again with `--deployment {servers[0].identity.deployment_id}`."
        )
    return servers


def _warn_of_obstacles(stack: GuardedStack, deployment_id: str | None) -> None:
    """Now, and not at the first alert, is the time to learn what a teardown lacks."""
    found = survey([stack], only=stack.cloud)
    for problem in found.problems:
        _report(f"Alerts are kept, but no teardown can succeed yet. {problem}")
    if deployment_id:
        if not found.problems and not of_deployment(found.servers, deployment_id):
            _report(f"No server has the deployment id {deployment_id}.")
    elif stack.state is None:
        _report(
            f"The state of `{stack.name}` cannot be read, so an alert that names no deployment "
            "is kept and deletes nothing. Check `pulumi stack ls`, or give --deployment ID."
        )
    elif not found.problems:
        try:
            for recorded in stack.recorded:
                found.account_for(recorded)
        except TritonupError as doubt:
            _report(f"Alerts are kept, but no teardown can succeed yet. {doubt}")


def _concerns(alert: Alert, server: RentedServer) -> bool:
    # The server's start is by the cloud's clock.
    offset = round(server.now() - time.time()) if alert.by_own_clock else 0
    if (
        alert.raised + offset < server.started
        or alert.deployment_id not in (None, server.identity.deployment_id)
        or alert.endpoint_name not in (None, server.id)
    ):
        return False
    if alert.month_usd is not None:
        with suppress(LedgerError):
            seen = server.observe(server.now())
            limit = seen.ledger.limits.monthly_limit_usd if seen else None
            return limit is not None and alert.month_usd >= limit
    return True


def _sources(stack: GuardedStack, topics: list[str], names: list[str]) -> dict[str, AlertSource]:
    sources: dict[str, AlertSource] = (
        {"/sns": sns.Sns(topics, names, sns.download)} if topics else {}
    )
    secret = os.environ.get(SECRET_VARIABLE, "").strip()
    if len(secret) >= _SHORTEST_SECRET:
        shared = SharedSecret(stack.stack.project.name, stack.name, secret)
        return sources | {"/alertmanager": shared.alertmanager, "/signed": shared.signed}
    if secret or not sources:
        raise GuardError(
            f"Set {SECRET_VARIABLE} to at least {_SHORTEST_SECRET} characters "
            "(`openssl rand -hex 32`), or leave it unset and give --sns-topic."
        )
    return sources


def _report(line: str) -> None:
    typer.echo(f"{words.iso(time.time())} {line}")
