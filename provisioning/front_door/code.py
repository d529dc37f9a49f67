"""This tritonup, as a door runs it: its own source, and its packages at the versions here."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from provisioning.front_door import paths, templates

REQUIREMENTS = (
    *("aiohttp", "cryptography", "fabric", "filelock", "grpcio", "numpy", "packaging", "paramiko"),
    *(
        "pip",
        "platformdirs",
        "prometheus-client",
        "protobuf",
        "psutil",
        "pydantic",
        "pyyaml",
        "requests",
    ),
    *("rich", "stamina", "tritonclient[grpc,http]"),
)
_ROOT = Path(__file__).parents[2]
_UNITS = {
    paths.KEEPER_UNIT: "keeper.service",
    paths.ROOM_UNIT: "waiting-room.service",
    paths.RELAY_UNIT: "relay.service",
    "sysctl.conf": "sysctl.conf",
}


@cache
def pins() -> list[str]:
    """`REQUIREMENTS`, and all that they need, each as `name==version`."""
    found: dict[str, str] = {}
    seen: set[tuple[str, str]] = set()
    waiting = list(map(Requirement, REQUIREMENTS))
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        found[name] = metadata.version(name)
        for extra in {(name, one) for one in ("", *wanted.extras)} - seen:
            seen.add(extra)
            needed = map(Requirement, metadata.requires(name) or ())
            waiting += [n for n in needed if not n.marker or n.marker.evaluate({"extra": extra[1]})]
    return [f"{name}=={version}" for name, version in sorted(found.items())]


def environment() -> str:
    return f"python-{hashlib.sha256(' '.join(pins()).encode()).hexdigest()[:12]}"


@cache
def files() -> dict[str, bytes]:
    sources = (path for package in ("provisioning", "tritonup") for path in _walk(_ROOT / package))
    found = {path.relative_to(_ROOT).as_posix(): _content(path) for path in sources}
    return found | {
        f"units/{unit}": templates.render(name).encode() for unit, name in _UNITS.items()
    }


@cache
def version() -> str:
    total = hashlib.sha256(environment().encode())
    for name, content in sorted(files().items()):
        total.update(f"\0{name}\0{len(content)}\0".encode() + content)
    return total.hexdigest()[:16]


def _walk(folder: Path) -> list[Path]:
    inside = [path for path in folder.iterdir() if not path.name.startswith((".", "__pycache__"))]
    return [one for path in inside for one in (_walk(path) if path.is_dir() else [path])]


def _content(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")  # Line ends differ between checkouts.
