"""Pack the guard's own source as a zip, from which Python and Lambda can run it."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_SHARED = ("__init__", "clock", "errors", "ledger", "notify", "policy", "records", "web", "words")
_ON_DROPLET = ("digitalocean", "droplet_tags", "droplets", "metrics", "usage", "watchdog")
_IN_LAMBDA = ("aws_handler", "budget_alert", "endpoint_tags", "endpoints")


def watchdog() -> bytes:
    """For `python3 FILE`."""
    start = b"from tritonup.guard.watchdog import main\n\nmain()\n"
    return _zip(_sources(_ON_DROPLET) | {"__main__.py": start})


def aws_function() -> bytes:
    return _zip(_sources(_IN_LAMBDA))


def _sources(modules: Iterable[str]) -> dict[str, bytes]:
    names = ["__init__", "errors", *(f"guard/{module}" for module in (*_SHARED, *modules))]
    paths = [f"tritonup/{name}.py" for name in names]
    return {path: (_ROOT / path).read_text(encoding="utf-8").encode() for path in paths}


def _zip(files: Mapping[str, bytes]) -> bytes:
    """The same bytes on every computer: no times, and no compression, which varies with zlib."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix, so that the mode counts.
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, files[name])
    return buffer.getvalue()
