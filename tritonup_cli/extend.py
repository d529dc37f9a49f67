"""`tritonup extend`: give a running deployment more money or time."""

import json
from dataclasses import replace
from typing import Annotated, Any

import typer

from tritonup import wake
from tritonup.guard import policy, words
from tritonup.guard.errors import GuardError
from tritonup.guard.extension import extended
from tritonup.guard.ledger import Limits
from tritonup.guard.words import limits_text
from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack
from tritonup.stack.survey import survey_one
from tritonup_cli import options
from tritonup_cli.guard.outlook import limits_json
from tritonup_cli.options import DeploymentOption, JsonOption, StackOption


def _duration(help_text: str) -> Any:
    return typer.Option(parser=options.seconds, metavar="DURATION", help=help_text)


def _amount(help_text: str) -> Any:
    return typer.Option(parser=options.dollars, metavar="USD", help=help_text)


def extend(
    stack: StackOption = None,
    by: Annotated[int | None, _duration("Move the deadline by this much, such as 2h.")] = None,
    add_usd: Annotated[float | None, _amount("Add this to the budget.")] = None,
    ttl: Annotated[int | None, _duration("The new ttl, from the deployment's start.")] = None,
    budget: Annotated[float | None, _amount("The new budget, spend so far included.")] = None,
    idle_timeout: Annotated[int | None, _duration("The new idle timeout.")] = None,
    monthly_limit: Annotated[float | None, _amount("The new limit on the monthly bill.")] = None,
    deployment: DeploymentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Raise a running deployment's limits. The next `pulumi up` keeps them."""
    totals, additions = Limits(budget, ttl, idle_timeout, monthly_limit), Limits(add_usd, by)
    if totals == additions == Limits():
        raise typer.BadParameter("say what to extend, such as --by 2h or --add-usd 5")
    if (ttl and by) or (budget and add_usd):
        raise typer.BadParameter("give a limit either a new total or an addition, not both")
    guarded = GuardedStack(Stack.find(stack))
    if guarded.rents_nothing and not deployment:
        raise GuardError(f"The stack `{guarded.name}` rents nothing, so it has no limits.")
    wakes = not deployment and guarded.plain_outputs.get(wake.OUTPUT)
    if wakes and idle_timeout:
        raise GuardError(
            "The front door decides when the GPU is idle. Set `idleTimeout` and run `pulumi up`."
        )

    # The newest has the current ledger, and its `write` reaches one that it is to replace.
    servers = survey_one(guarded, deployment).servers
    if servers and not deployment and not guarded.holds(servers[-1].identity):
        raise GuardError(
            f"{guarded.doubt(servers[-1], 'its limits were not changed')} If it is yours, "
            f"add `--deployment {servers[-1].identity.deployment_id}`."
        )
    seen = servers[-1].observe(servers[-1].now()) if servers else None
    if seen is None and wakes:
        raise GuardError(
            f"The GPU of `{guarded.name}` is asleep, so there is nothing to extend. Each wake gets "
            "the limits in the stack's settings: change those, and run `pulumi up`."
        )
    if seen is None or seen.status == "Deleting":
        raise GuardError(
            f"The stack `{guarded.name}` has no server to extend. "
            "`pulumi up` starts one, with a new budget."
        )
    stored = extended(seen.stored, to=totals, by=additions)
    if stored != seen.stored:
        servers[-1].write(stored)

    ledger, now = replace(seen.ledger, limits=stored.limits), servers[-1].now()
    verdict = policy.decide(ledger, now)
    if as_json:
        typer.echo(json.dumps(limits_json(ledger, verdict, now), indent=2))
    else:
        typer.echo(f"The limits of {ledger.identity} are now: {limits_text(ledger)}.")
        if verdict.ends is not None and not verdict.due:
            limit, left = words.cause(verdict.cause, ledger), words.span(verdict.ends - now)
            typer.echo(f"It reaches {limit} at about {words.moment(verdict.ends)}, in {left}.")
        typer.echo("`tritonup cost` checks the guard, and says when the teardown comes.")
    if verdict.cause == policy.MONTH and not as_json:
        typer.echo("To pass that, raise `monthlyBudgetUsd` and run `pulumi up`.")
    if verdict.due:
        raise GuardError(
            f"It is still past {words.cause(verdict.cause, ledger)}, and will be torn down unless "
            "you extend that further."
        )
