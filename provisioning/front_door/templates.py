"""The door's scripts, units and config, in `files/`. They may name `paths`' constants."""

import shlex

from provisioning import templates
from provisioning.front_door import paths

_PATHS = {name: value for name, value in vars(paths).items() if name.isupper()}


def render(name: str, /, **values: object) -> str:
    return templates.render(f"../front_door/files/{name}", **_PATHS, **values)


def script(name: str, /, **values: str | int) -> str:
    """Each value becomes one word."""
    return render(name, **{key: shlex.quote(str(value)) for key, value in values.items()})
