"""What the owner's computer asks of a front door, over SSH."""

import time
from dataclasses import dataclass

from provisioning.front_door import paths, stored, templates
from provisioning.key_values import KeyValues
from provisioning.remote import Remote
from tritonup.errors import DeployError
from tritonup.progress import OnProgress
from tritonup.wake.keeper import WAKING_SECONDS
from tritonup.wake.state import DoorState
from tritonup.wake.world import Order

_POLL_SECONDS = 0.5
_STOPPED_SECONDS = 30
_NAMES = {
    paths.KEEPER_UNIT: "keeper",
    paths.ROOM_UNIT: "waiting room",
    paths.RELAY_UNIT: "relay",
}


@dataclass(frozen=True)
class DoorStatus:
    state: DoorState | None
    stopped: tuple[str, ...]
    """Its services that do not run, in words."""
    gateway: str
    code: str
    terms: str
    """A digest. The tokens among them are long and random, so it gives nothing away."""
    now: float
    """By the door's clock."""


def look(remote: Remote) -> DoorStatus:
    found = KeyValues(remote.run(templates.script("status.sh"), doing="ask the front door").stdout)
    return DoorStatus(
        state=stored.loads(DoorState, text) if (text := found.first("state")) else None,
        stopped=tuple(_NAMES.get(unit, "gateway") for unit in found.all("stopped")),
        gateway=found.first("gateway"),
        code=found.first("code"),
        terms=found.first("terms"),
        now=float(found.first("clock")),
    )


def order(remote: Remote, verb: str, report: OnProgress, *, version: str = "") -> DoorStatus:
    """Wait until the keeper has done it. It goes on by itself if this computer leaves."""
    given, status = Order(str(time.time_ns()), verb, version), look(remote)
    shown = status.state.steps[-1][0] if status.state and status.state.steps else 0
    remote.write(f"{paths.ORDERS}/{given.id}.json", stored.dumps(given), mode=0o600)
    started = running = time.monotonic()
    while time.monotonic() - started < WAKING_SECONDS + 600:
        status = look(remote)
        state = status.state or DoorState()
        for number, line in state.steps:
            if number > shown:
                report(line)
                shown = number
        if given.id in state.answers:
            if error := state.answers[given.id]:
                raise DeployError(error)
            return status
        if _NAMES[paths.KEEPER_UNIT] not in status.stopped:
            running = time.monotonic()
        elif time.monotonic() - running > _STOPPED_SECONDS:
            break
        time.sleep(_POLL_SECONDS)
    remote.run(f"rm -f {paths.ORDERS}/{given.id}.json", doing="take the order back")
    raise DeployError(
        "The front door's keeper does not answer. `tritonup logs --source door` says why, and "
        "`pulumi up` starts it."
    )
