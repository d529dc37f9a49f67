"""`tritonup cost`: what a deployment has cost, and how long it has left."""

import json
from contextlib import suppress
from typing import Any

import typer

from tritonup import wake
from tritonup.errors import TritonupError
from tritonup.guard import health, policy, words
from tritonup.guard.servers import Work
from tritonup.guard.words import limits_text
from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack
from tritonup.stack.survey import Survey, renamed_hints, survey_one
from tritonup.targets import TARGETS, Feature
from tritonup_cli.cost_month import add_month
from tritonup_cli.guard import outlook
from tritonup_cli.guard.outlook import Outlook, limits_json
from tritonup_cli.options import DeploymentOption, JsonOption, StackOption

# With fewer, the cost per thousand says only how long the server has waited.
_FEWEST_REQUESTS = 100
_Answer = tuple[dict[str, Any], list[str]]


def cost(
    stack: StackOption = None, deployment: DeploymentOption = None, as_json: JsonOption = False
) -> None:
    """Show a deployment's spend, its time left, its cost per thousand rows, and the month.

    It exits with 1 when the guard is not working.
    """
    guarded = GuardedStack(Stack.find(stack))
    if guarded.rents_nothing and not deployment:
        content, lines = _not_rented(guarded)
    else:
        content, lines = _rented(guarded, deployment)
    typer.echo(json.dumps(content, indent=2) if as_json else "\n".join(lines))
    if content.get("guard") == health.NOT_WORKING:
        raise typer.Exit(1)


def _not_rented(stack: GuardedStack) -> _Answer:
    content: dict[str, Any] = {"state": "rents nothing"}
    lines = [f"The stack `{stack.name}` rents nothing."]
    if stack.state is None:
        lines = [f"The stack `{stack.name}` has the target `{stack.target}`, which rents nothing."]
        content["problems"] = [
            "Its state cannot be read, so a server from an earlier target would not show here. "
            "`tritonup reap --dry-run` lists every server."
        ]
    lines.append(TARGETS[stack.target].lacks[Feature.GUARD])
    return content, lines + content.get("problems", [])


def _rented(stack: GuardedStack, deployment_id: str | None) -> _Answer:
    found = survey_one(stack, deployment_id)
    current = outlook.of(found.servers, stack)
    # With --deployment, the stack in this folder may be another's.
    own = (
        stack
        if not deployment_id or any(one.deployment_id == deployment_id for one in stack.recorded)
        else None
    )
    if current is None and own and stack.plain_outputs.get(wake.OUTPUT):
        content, lines = _at_the_door(stack, {"state": "asleep"}, ["No GPU bills."])
        add_month(content, lines, own, found.clouds, None)
        return content, lines
    if current is None:
        known = [one.identity.deployment_id for one in found.servers]
        known += [one.deployment_id for one in stack.recorded]
        content, lines = _gone(stack, found, deployment_id or next(iter(known), None))
        add_month(content, lines, own, found.clouds, None)
        return content, lines
    server = current.server
    content, lines = _running(stack, current)
    content["problems"] = current.problems
    if not deployment_id and not stack.holds(server.identity):
        outcome = f"check that {server.identity.deployment_id} is the id of your deployment"
        content["problems"].append(stack.doubt(server, outcome))
    lines += content["problems"]
    if own and stack.plain_outputs.get(wake.OUTPUT):
        content, lines = _at_the_door(stack, content, lines)
    add_month(content, lines, own, found.clouds, current.seen)
    return content, lines


def _at_the_door(stack: GuardedStack, content: dict[str, Any], lines: list[str]) -> _Answer:
    from tritonup.ops.running import Running  # Slow to import, and few stacks have a door.

    try:
        door = Running.of(stack.stack).door()
    except TritonupError as error:
        problem = f"The front door does not answer. {error}"
        return content | {"problems": [*content.get("problems", ()), problem]}, [problem, *lines]
    return (content | {"door": door.as_json()}, [str(door), *lines]) if door else (content, lines)


def _running(stack: GuardedStack, current: Outlook) -> _Answer:
    server, seen, now = current.server, current.seen, current.now
    ledger, spent = seen.ledger, seen.verdict.spent_usd
    work = Work()
    with suppress(TritonupError):
        work = server.work_done(stack)
    lines = [
        f"{ledger.identity}: {server.name} is {seen.status}.",
        f"Spent: {words.usd(spent)} in {words.span(now - ledger.started)}, "
        f"now at {words.rate(ledger.meter.hourly_usd)}.",
        f"Limits: {limits_text(ledger)}.",
        current.teardown,
    ]
    guard, idle = current.guard, words.limits(ledger).get(policy.IDLE)
    if idle and guard.state == health.NOT_CHECKED and server.has_watchdog:
        lines.append(
            f"It may come sooner: the server deletes itself after {idle} without requests."
        )
    if ledger.leased:
        lines.append("Jobs rented it, so it is deleted when the last of them ends.")
    lines.append(work_line(work, spent, since_restart=server.has_watchdog))
    lines += [] if guard.failing else guard.notes  # A failure is among the problems.
    content = {"state": "billing", "server": server.name, "status": seen.status}
    content["guard"] = guard.state
    use = {
        "inferences": work.requests,
        "usdPerThousandInferences": spent / work.requests * 1000 if work.requests else None,
        "rows": work.rows,
        "usdPerThousandRows": spent / work.rows * 1000 if work.rows else None,
        "tokens": work.tokens,
    }
    return content | limits_json(ledger, current.verdict, now) | use, lines


def work_line(work: Work, spent_usd: float, *, since_restart: bool) -> str:
    """In rows, where the server counts them."""
    if not work.rows:
        return requests_line(work.requests, spent_usd, since_restart=since_restart)
    line = f"Rows: {_priced(work.rows, spent_usd, since_restart=since_restart)}"
    return line + (f"\nTokens: {work.tokens:,}, of prompts and answers." if work.tokens else "")


def requests_line(count: int | None, spent_usd: float, *, since_restart: bool) -> str:
    if not count:
        return f"Requests: {'none yet' if count == 0 else 'unknown, as no metrics could be read'}."
    line = f"Requests: {_priced(count, spent_usd, since_restart=since_restart)}"
    return line if count < _FEWEST_REQUESTS else f"{line} A request may hold a batch of many rows."


def _priced(count: int, spent_usd: float, *, since_restart: bool) -> str:
    counted = f"{count:,}{' since Triton last started' if since_restart else ''}"
    if count < _FEWEST_REQUESTS:
        return f"{counted}, too few to give a cost per thousand."
    each = f"{'at most ' if since_restart else ''}${spent_usd / count * 1000:,.4f}"
    return f"{counted}, which cost {each} per thousand."


def _gone(stack: GuardedStack, found: Survey, deployment_id: str | None) -> _Answer:
    if not deployment_id:
        hints = renamed_hints(found.alike)
        told = {"state": "no server", **({"problems": hints} if hints else {})}
        return told, [f"The stack `{stack.name}` has no server.", *hints]
    content: dict[str, Any] = {"state": "gone", "deploymentId": deployment_id}
    lines = [f"The cloud confirms that the server of `{stack.name}` is gone."]
    if past := found.past_server(deployment_id):
        content["spentUsd"], spent = round(past.spent_usd, 4), words.usd(past.spent_usd)
        if not past.cause:
            lines.append(
                "`pulumi up` deleted it to make room for another. The next `pulumi up` continues "
                f"the budget from the {spent} spent, and `pulumi destroy` removes the rest."
            )
            return content, lines
        content |= {"cause": past.cause, "endsAt": words.iso(past.when)}
        lines.append(
            f"{past.name.capitalize()} deleted itself at {words.moment(past.when)} because of "
            f"{words.cause(past.cause)}, having cost {spent}."
        )
    lines.append(
        "`pulumi up` rents a new server with a new budget, and keeps any API key and CA. "
        "`pulumi destroy` removes the rest of the stack, so clients would need new ones."
    )
    return content, lines
