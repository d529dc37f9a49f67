"""Pack the guard's own source as a zip, from which Python and Lambda can run it."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from tritonup.guard.watchdog import VERSION_1_TARGET
from tritonup.targets import TARGETS

_ROOT = Path(__file__).parents[2]
_SHARED = (
    *("clock", "errors", "leases", "ledger", "notify", "policy", "records", "web", "words"),
    *("months", "month_entries", "month_record", "month_spend"),
)


def watchdog(target: str = VERSION_1_TARGET) -> bytes:
    """For `python3 FILE`."""
    cloud = TARGETS[target].cloud
    own = (f"targets/{target}/{module}" for module in (cloud.watchdog if cloud else ()))
    start = b"from tritonup.guard.watchdog import main\n\nmain()\n"
    return pack(["guard/metrics", "guard/usage", "guard/watchdog", *own], {"__main__.py": start})


def pack(modules: Iterable[str], entries: Mapping[str, bytes]) -> bytes:
    """The policy, these `modules` below `tritonup/`, and the files in `entries`."""
    files = dict(entries)
    for name in ("errors", *(f"guard/{module}" for module in _SHARED), *modules):
        path = PurePosixPath("tritonup", f"{name}.py")
        files[str(path)] = (_ROOT / path).read_text(encoding="utf-8").encode()
        # The packages' own files import much that stays behind.
        files |= {f"{folder}/__init__.py": b"" for folder in path.parents[:-1]}
    return _zip(files)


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
