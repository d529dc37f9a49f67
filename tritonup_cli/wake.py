"""`tritonup wake`: have a front door rent its GPU now."""

from tritonup_cli.door import give_order
from tritonup_cli.options import JsonOption, StackOption


def wake(stack: StackOption = None, as_json: JsonOption = False) -> None:
    """Wake the GPU of a stack with `wakeOnRequest`, and wait until it serves.

    It also allows wakes again after an alert, a limit or failures have stopped them.
    """
    give_order(stack, "wake", as_json=as_json)
