"""Find the Python models that have lost a process, without an inference.

Each instance of such a model is a child of Triton. When one dies, Triton starts no other, and
before 25.12 it goes on calling the model ready. This file also runs on hosts, on their own Python,
so it uses only the standard library.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

_TRITON = "tritonserver"
_STUB = "triton_python_b"  # Linux cuts `triton_python_backend_stub` short.
_ONLY_FORKED = 0x40  # PF_FORKNOEXEC
_SECONDS = 10
_UNLOADING = "live models and"  # Logged each second, once the last request has ended.
_FINALIZE_SECONDS = 5


class Processes(NamedTuple):
    """Those of one Triton's models, by pid."""

    living: dict[int, str]
    """Each with the path of its model's file."""
    ended: frozenset[int]
    """Those that Triton has not noticed."""


def find_triton(pid: int) -> int | None:
    """The process of Triton itself: this one, or a descendant."""
    with suppress(OSError):
        if _stat(pid)[0] == _TRITON:
            return pid
    return next(filter(None, map(find_triton, _children(pid))), None)


def processes_of(triton: int) -> Processes:
    living, ended = {}, set()
    for pid in _children(triton):
        with suppress(OSError, IndexError):
            name, state, flags = _stat(pid)
            # In a container, Triton inherits the orphans of a model that forks workers.
            if name != _STUB or flags & _ONLY_FORKED:
                continue
            if state == "Z":
                ended.add(pid)
            else:
                living[pid] = _read(f"/proc/{pid}/cmdline").split("\0")[1]
    return Processes(living, frozenset(ended))


def dead_models(triton: int, port: int, names: Iterable[str]) -> list[str]:
    """Those that have lost a process, and their ensembles. `port` is Triton's HTTP on loopback.

    Raises `OSError` if Triton does not answer.
    """
    found, dead, members = processes_of(triton), set(), {}
    for name in names:
        route = f"/v2/models/{quote(name, safe='')}"
        # Too few processes alone prove nothing, since a model can give its own another name.
        if not found.ended and ask(port, f"{route}/ready") is not None:
            continue
        config, versions = ask(port, f"{route}/config") or {}, ask(port, route) or {}
        steps = config.get("ensemble_scheduling", {}).get("step", ())
        members[name] = {step["model_name"] for step in steps}
        for version in versions.get("versions", ()):
            own = [path for path in found.living.values() if f"/{name}/{version}/" in path]
            if len(own) < _instances(config):
                dead.add(name)
    while users := {name for name, parts in members.items() if parts & dead} - dead:
        dead |= users
    return sorted(dead)


def waits_for_the_dead(triton: int, log: str) -> bool:
    """Whether a Triton that is stopping may as well be killed. `log` is the end of its log.

    It never manages to unload a dead model that has had a request, and would try for 30 seconds.
    """
    found = processes_of(triton)
    seconds = log.count(_UNLOADING)
    return bool(found.ended) and seconds > (_FINALIZE_SECONDS if found.living else 0)


def ask(port: int, route: str) -> dict[str, Any] | None:
    """Triton's answer, or `None` for a refusal. Raises `OSError` if there is neither."""
    link = HTTPConnection("127.0.0.1", port, timeout=_SECONDS)
    try:
        link.request("GET", route)
        answer = link.getresponse()
        return dict(json.loads(answer.read() or "{}")) if answer.status == 200 else None
    except (HTTPException, ValueError) as error:
        raise OSError(f"Triton's answer is broken: {error!r}") from None
    finally:
        link.close()


def _instances(config: dict[str, Any]) -> int:
    """How many processes each version has."""
    if config.get("backend") != "python" and not config.get("runtime", "").endswith(".py"):
        return 0
    groups = config.get("instance_group", ())
    return sum(group["count"] * max(1, len(group.get("gpus", ()))) for group in groups)


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                found += map(int, _read(f"{thread}/children").split())
    return found


def _stat(pid: int) -> tuple[str, str, int]:
    """A process's name, state and flags."""
    start, _, rest = _read(f"/proc/{pid}/stat").rpartition(")")
    fields = rest.split()
    if not fields:
        raise ProcessLookupError(pid)
    return start.partition("(")[2], fields[0], int(fields[6])


def _read(path: str) -> str:
    return Path(path).read_bytes().decode(errors="surrogateescape")
