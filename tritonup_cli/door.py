"""What `wake` and `sleep` share."""

import json

import typer

from tritonup.ops.running import Running
from tritonup.ops.scrub import printable
from tritonup.stack import Stack


def give_order(stack: str | None, verb: str, *, as_json: bool) -> None:
    running = Running.of(Stack.find(stack))
    try:
        door = running.tell_door(verb, lambda line: typer.echo(printable(line), err=True))
    except KeyboardInterrupt:
        typer.echo("The front door carries on. `tritonup status` shows how far it is.", err=True)
        raise typer.Exit(130) from None
    typer.echo(json.dumps(door.as_json()) if as_json else printable(str(door)))
