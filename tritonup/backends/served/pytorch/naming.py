"""Which configured tensor is which argument or result of `forward`."""

import re
from collections.abc import Sequence

from ..config import Config, fed_names


def bind_inputs(config: Config, arguments: Sequence[str]) -> dict[str, str]:
    """Map tensor names to arguments: by name, else by `NAME__index`, else in the config's order."""
    names = fed_names(config)
    declared = [tensor["name"] for tensor in config["input"]]
    if set(names) <= set(arguments):
        return {name: name for name in names}
    if set(declared) <= set(arguments):
        places = {name: arguments.index(name) for name in declared}
    else:
        places = positions(declared)
    for order, name in enumerate(names[len(declared) :], len(declared)):
        places[name] = arguments.index(name) if name in arguments else _index(name, order)
    if max(places.values(), default=0) >= len(arguments) or len(set(places.values())) < len(names):
        raise ValueError(
            f"The inputs {names} do not fit forward({', '.join(arguments)}). Name each after its "
            "argument, or as NAME__0, NAME__1 and so on, or list them in the arguments' order."
        )
    return {name: arguments[place] for name, place in places.items()}


def positions(names: Sequence[str]) -> dict[str, int]:
    """By `NAME__index` if every name has that form, else in the order given."""
    indexes = {name: _index(name, -1) for name in names}
    return {name: i for i, name in enumerate(names)} if -1 in indexes.values() else indexes


def _index(name: str, default: int) -> int:
    suffix = name.partition("__")[2]
    return int(suffix) if re.fullmatch("[0-9]+", suffix) else default
