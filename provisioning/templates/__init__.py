"""The scripts, units and config files that go to a host. Each names a value as `@{name}`."""

import hashlib
import shlex
import string
from collections.abc import Sequence
from pathlib import Path

_FOLDER = Path(__file__).parent


class _Template(string.Template):
    """`$` belongs to the shell and to nginx, and a bare `@` stays as it is."""

    pattern = r"@\{(?P<braced>[a-z_]+)\}|(?P<escaped>(?!))|(?P<named>(?!))|(?P<invalid>(?!))"  # type: ignore[assignment]


def render(name: str, /, **values: object) -> str:
    """Fill in values as they are. The caller answers for their being safe in that file."""
    return _Template((_FOLDER / name).read_text(encoding="utf-8")).substitute(values)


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
    for path in sorted(_FOLDER.iterdir()):
        if path.is_file() and not path.name.startswith((".", "__")):
            total.update(path.read_text(encoding="utf-8").encode() + b"\0")
    return total.hexdigest()
