"""`tritonup cost`: what a deployment has cost, and how long it has left."""

import json
import time
from contextlib import suppress
from typing import Any

import typer

from tritonup.errors import TritonupError
from tritonup.guard import droplet_tags, droplets, inferences, words
from tritonup.guard.digitalocean import Api, ScopeError
from tritonup.guard.errors import GuardError
from tritonup.guard.servers import EndpointServer, Observation, Server
from tritonup_cli.guard import clouds
from tritonup_cli.guard.clouds import DeploymentOption, Survey
from tritonup_cli.guard.figures import limits_json, limits_text
from tritonup_cli.guard.stacks import GuardedStack
from tritonup_cli.stack import JsonOption, Stack, StackOption

_Answer = tuple[dict[str, Any], list[str]]


def cost(
    stack: StackOption = None, deployment: DeploymentOption = None, as_json: JsonOption = False
) -> None:
    """Show a deployment's spend, its time left and its cost per thousand inferences."""
    guarded = GuardedStack(Stack.find(stack))
    if guarded.rents_nothing:
        content, lines = {"state": "rents nothing"}, [f"The stack `{guarded.name}` rents nothing."]
        if guarded.target == "kubernetes":
            lines.append("Its cluster's nodes may bill, and the cost guard does not cover them.")
    else:
        content, lines = _rented(guarded, deployment)
    typer.echo(json.dumps(content, indent=2) if as_json else "\n".join(lines))


def _rented(stack: GuardedStack, deployment_id: str | None) -> _Answer:
    found, now = clouds.survey_one(stack, deployment_id), time.time()
    seen = found.servers[-1].observe(now) if found.servers else None
    if seen is None:
        return _gone(stack, found, deployment_id or stack.plain_outputs.get("deploymentId"))
    *strays, server = found.servers
    content, lines = _running(stack, server, seen, now)
    content["problems"] = seen.blind_spots + [
        f"The {stray.name} bills for this deployment too, and is not counted here. "
        "`pulumi up` or `pulumi destroy` removes it."
        for stray in strays
    ]
    if not deployment_id and not stack.holds(server.identity):
        outcome = f"see that {server.identity.deployment_id} is the id of your deployment"
        content["problems"].append(stack.doubt(server, outcome))
    return content, lines + content["problems"]


def _running(stack: GuardedStack, server: Server, seen: Observation, now: float) -> _Answer:
    ledger, spent = seen.ledger, seen.verdict.spent_usd
    count = _inferences(stack, server)
    per_thousand = spent / count * 1000 if count else None
    if count is None:
        use = "unknown, since the metrics cannot be read"
    elif per_thousand is None:
        use = "none yet"
    elif isinstance(server, EndpointServer):
        use = f"{count:,}, at ${per_thousand:,.4f} a thousand"
    else:
        use = f"{count:,} since Triton last started, so at most ${per_thousand:,.4f} a thousand"
    lines = [
        f"{ledger.identity}: {server.name} is {seen.status}.",
        f"Spent: {words.usd(spent)} in {words.span(now - ledger.started)}, "
        f"now at {words.rate(ledger.meter.hourly_usd)}.",
        f"Limits: {limits_text(ledger)}.",
        words.teardown(ledger, seen.verdict, now),
        f"Inferences: {use}.",
    ]
    if ledger.limits.idle_timeout is not None and not isinstance(server, EndpointServer):
        lines.append("Only the droplet sees its idleness, which can end it sooner.")
    if seen.status == "off":
        lines.append("It bills while it is off, and cannot delete itself: run `tritonup reap`.")
    content = {"state": "billing", "server": server.name, "status": seen.status}
    use_json = {"inferences": count, "usdPerThousandInferences": per_thousand}
    return content | limits_json(ledger, seen.verdict, now) | use_json, lines


def _inferences(stack: GuardedStack, server: Server) -> int | None:
    with suppress(TritonupError):
        if isinstance(server, EndpointServer):
            return server.invocations()
        if stack.holds(server.identity):
            return inferences.answered(stack.stack.outputs())
    return None


def _gone(stack: GuardedStack, found: Survey, deployment_id: str | None) -> _Answer:
    # After a failed first `up` the id is in no output, but the account's tags still name it.
    apis = [cloud for cloud in found.clouds if isinstance(cloud, Api)]
    tags = None
    with suppress(ScopeError):
        tags = [tag for api in apis for tag in api.tags()] if apis else None
    held = (one.deployment_id for one in droplet_tags.identities(tags or ()) if stack.holds(one))
    deployment_id = deployment_id or next(held, None)
    if not deployment_id:
        return {"state": "no server"}, [f"The stack `{stack.name}` has no server."]
    if tags is not None and droplet_tags.deployment_tag(deployment_id) not in tags:
        raise GuardError(
            f"The token's team has no trace of the deployment {deployment_id}, so it cannot be "
            "confirmed as gone. Use a token of the team in which it was made."
        )
    # By name too, for a server that has lost its tags is not gone. These raise for such a one.
    outputs = (
        stack.plain_outputs if stack.plain_outputs.get("deploymentId") == deployment_id else {}
    )
    for cloud in found.clouds:
        if isinstance(cloud, Api) and outputs.get("dropletId"):
            droplets.read(cloud, int(outputs["dropletId"]), deployment_id)
        elif not isinstance(cloud, Api) and outputs.get("endpointName"):
            cloud.read(outputs["endpointName"], deployment_id)

    content: dict[str, Any] = {"state": "gone", "deploymentId": deployment_id}
    lines = [f"The cloud confirms that the server of `{stack.name}` is gone."]
    for ending in droplet_tags.endings(deployment_id, tags or ())[-1:]:
        content |= {"cause": ending.cause, "endsAt": words.iso(ending.when)}
        content["spentUsd"] = round(ending.spent_usd, 4)
        lines.append(
            f"Droplet {ending.droplet_id} deleted itself at {words.moment(ending.when)} because "
            f"of {words.cause(ending.cause)}, having cost {words.usd(ending.spent_usd)}."
        )
    lines.append("`pulumi destroy` removes the rest, and `pulumi up` starts a new budget.")
    return content, lines
