"""Ask a droplet how its guard stands. Only what every version of the guard has is read."""

from dataclasses import dataclass
from pathlib import Path

from provisioning.connection import Access, connect
from provisioning.listing import Listing
from provisioning.watchdog import METRICS_FILE

_CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Pulse:
    armed: bool
    """Whether the guard is in place, its timer runs, and will after a boot."""
    metrics: str
    """What its last good run since the boot wrote."""


def take(access: Access) -> Pulse:
    armed = Path(__file__).with_name("status.sh").read_text(encoding="utf-8")
    script = (
        f"if {{ {armed} }}; then echo guard=armed; fi\n"
        f"sed 's/^/metric=/' {METRICS_FILE} 2> /dev/null || true"
    )
    with connect(access, timeout=_CONNECT_SECONDS) as remote:
        listing = Listing(remote.run(script, doing="ask about the cost guard", timeout=20).stdout)
    return Pulse(bool(listing.first("guard")), "".join(f"{m}\n" for m in listing.all("metric")))
