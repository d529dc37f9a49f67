"""`tritonup sleep`: have a front door delete its GPU now."""

from typing import Annotated

import typer

from tritonup_cli.door import give_order
from tritonup_cli.options import JsonOption, StackOption


def sleep(
    stack: StackOption = None,
    now: Annotated[
        bool, typer.Option("--now", help="Do not spare running requests, or a wake under way.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete the GPU of a stack with `wakeOnRequest`. The next request wakes another."""
    give_order(stack, "sleep-now" if now else "sleep", as_json=as_json)
