"""One look at a host for all the resources that a refresh reads, since each login is slow."""

import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from provisioning import layout, record
from provisioning.connection import Access, connect
from provisioning.key_values import KeyValues

_CONNECT_SECONDS = 5
_FRESH_SECONDS = 10
_GUARD_CHECK = Path(__file__).with_name("watchdog") / "status.sh"


@dataclass(frozen=True)
class HostStatus:
    """How a host stands."""

    status: record.Status
    armed: bool
    """Whether the cost guard is in place, runs now, and will after a boot."""


_lock = threading.Lock()
_recent: dict[Access, tuple[float, Future[HostStatus]]] = {}


def host_status(access: Access) -> HostStatus:
    """Look, in one command, or share the answer or the error of a look that has just begun."""
    own: Future[HostStatus] = Future()
    with _lock:
        if access not in _recent or time.monotonic() - _recent[access][0] > _FRESH_SECONDS:
            _recent[access] = (time.monotonic(), own)
        _, answer = _recent[access]
    if answer is own:
        try:
            own.set_result(_look(access))
        except Exception as error:
            own.set_exception(error)
    return answer.result()


def watchdog_pulse(access: Access) -> tuple[bool, str]:
    """Whether the guard is armed, and what its last good run wrote. Every version has these."""
    answer = _ask(access, f"sed 's/^/metric=/' {layout.GUARD_METRICS} 2> /dev/null || true", 20)
    return bool(answer.first("guard")), "".join(f"{line}\n" for line in answer.all("metric"))


def _look(access: Access) -> HostStatus:
    answer = _ask(access, record.status_script(), 60)
    return HostStatus(record.parse_status(answer), bool(answer.first("guard")))


def _ask(access: Access, script: str, timeout: float) -> KeyValues:
    script = f"if {{ {_GUARD_CHECK.read_text('utf-8')} }}; then echo guard=armed; fi\n{script}"
    with connect(access, timeout=_CONNECT_SECONDS) as remote:
        return KeyValues(remote.run(script, doing="ask for the status", timeout=timeout).stdout)
