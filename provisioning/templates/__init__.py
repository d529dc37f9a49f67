"""The scripts, units and config files that go to a host.

Each names a value as `@{name}`. The constants of `layout` are always there, as `@{ROOT}` is.
"""

import hashlib
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from provisioning import layout
from tritonup import model_processes
from tritonup.backends.served import causes

_FOLDER = Path(__file__).parent
_PLACEHOLDER = re.compile(r"@\{(\w+)\}")  # `$` belongs to the shell and to nginx.
_PYTHON_ON_HOSTS = ("store.py", "revive.py", "model_processes.py", "causes.py")
_LAYOUT = {name: value for name, value in vars(layout).items() if name.isupper()}


def render(name: str, /, **values: object) -> str:
    """Fill in values as they are. The caller answers for their being safe in that file."""
    known = _LAYOUT | values
    text = (_FOLDER / name).read_text(encoding="utf-8")
    return _PLACEHOLDER.sub(lambda match: str(known[match[1]]), text)


def script(name: str, /, **values: str | int | Sequence[str]) -> str:
    """Fill in a shell script: each value becomes one word, and a list one word for each item."""
    words = {
        key: shlex.quote(str(value)) if isinstance(value, str | int) else shlex.join(value)
        for key, value in values.items()
    }
    return render(name, **words)


def digest() -> str:
    """A hash of all templates, which changes when a host needs newer ones."""
    total = hashlib.sha256()
    for path in (*sorted(_FOLDER.iterdir()), Path(model_processes.__file__), Path(causes.__file__)):
        if path.suffix in (".sh", ".service", ".conf") or path.name in _PYTHON_ON_HOSTS:
            total.update(path.read_text(encoding="utf-8").encode() + b"\0")
    for path in sorted(_FOLDER.with_name("gateway_agent").glob("*.py")):
        total.update(path.read_text(encoding="utf-8").encode() + b"\0")
    return total.hexdigest()
