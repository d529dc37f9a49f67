"""One look at a host for all the resources that a refresh reads, since each login is slow."""

import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from provisioning import record
from provisioning.connection import Access, connect
from provisioning.listing import Listing

_CONNECT_SECONDS = 5
_FRESH_SECONDS = 10
_GUARD_CHECK = Path(__file__).with_name("watchdog") / "status.sh"


@dataclass(frozen=True)
class Glance:
    """How a host stands."""

    status: record.Status
    armed: bool
    """Whether the cost guard is in place, runs now, and will after a boot."""


_lock = threading.Lock()
_recent: dict[Access, tuple[float, Future[Glance]]] = {}


def glance(access: Access) -> Glance:
    """Look, in one command, or share the answer or the error of a look that has just begun."""
    own: Future[Glance] = Future()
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


def _look(access: Access) -> Glance:
    guard = _GUARD_CHECK.read_text(encoding="utf-8")
    script = f"if {{ {guard} }}; then echo guard=armed; fi\n{record.status_script()}"
    with connect(access, timeout=_CONNECT_SECONDS) as remote:
        listing = Listing(remote.run(script, doing="ask for the status").stdout)
    return Glance(record.parse_status(listing), bool(listing.first("guard")))
