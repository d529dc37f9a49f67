"""Run one cell of the matrix, and check what must hold after any fault."""

import re
import time
import zlib
from contextlib import ExitStack
from dataclasses import dataclass

from tests.faults import faults, phases
from tests.faults.deployment import HUNG_SECONDS, STACK, Deployment, Up
from tests.faults.matrix import GIVING_UP, Cell
from tritonup.targets.digitalocean import droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi

# `up` has noticed the fault and waits it out, for longer than a test should. So it is lifted.
_PATIENT = re.compile("Waiting for SSH|guard starts again|Waiting for another program")
_RETURN_SECONDS = 300


@dataclass
class Outcome:
    rode_it_out: bool = False
    seconds_to_end: float = 0
    """From the fault to the end of that `up`."""
    served: str = ""
    """After an update's fault: the `old` release or the `new`."""
    needed_cancel: bool = False


def run_new(rig, cell: Cell) -> Outcome:
    """A cell with a droplet of its own, from nothing to nothing."""
    deployment = Deployment(rig, "bare" if cell.phase == "install" else "preinstalled")
    try:
        outcome = run(deployment, cell)
        either = GIVING_UP[zlib.crc32(str(cell).encode()) % 2]
        remove(deployment, cell.scenario if cell.scenario in GIVING_UP else either, outcome)
    except Exception as error:
        error.add_note(deployment.project.log)
        raise
    finally:
        deployment.api.empty()
    return outcome


def serving(rig) -> Deployment:
    """A deployment for update cells to share."""
    deployment = Deployment(rig)
    deployment.write_release()
    deployment.project.up(STACK)
    assert deployment.answer() == deployment.factor
    return deployment


def run(deployment, cell: Cell) -> Outcome:
    outcome, before = Outcome(), (deployment.factor, deployment.host)
    deployment.project.log = ""
    phases.change(deployment, cell.phase)
    gate = phases.gate(deployment, cell)
    if cell.fault == "api-429":
        deployment.api.fail(429, times=faults.RATE_LIMITED_CALLS, when=gate.matches)
    with ExitStack() as stack:
        stack.callback(deployment.api.heal)
        stack.callback(gate.release)
        up = stack.enter_context(Up(deployment.project))
        _nothing_hangs(deployment, cell, up, gate, outcome)
        _reap_can_find_what_bills(deployment)
        if cell.scenario == "update":
            assert deployment.host is before[1], "the droplet was replaced"
            _it_serves_again(deployment, cell, before[0], outcome)
        if cell.scenario not in GIVING_UP:
            _the_next_up_converges(deployment, cell, outcome)
    assert "Updating (" in deployment.project.log
    for unwanted in ("Traceback", deployment.api.token, deployment.api.guard_token, "PRIVATE KEY"):
        assert unwanted not in deployment.project.log, f"the output has {unwanted}"
    return outcome


def remove(deployment, how, outcome=None) -> None:
    """`destroy` or `reap` leaves nothing that bills, nor a key or a firewall."""
    if how == "reap":
        deployment.project.tritonup("reap", "--now", "--stack", STACK, timeout=HUNG_SECONDS)
    else:
        _following_advice(deployment, deployment.project.destroy, outcome or Outcome())
    assert deployment.api.leftovers(tags=True) == []


def _nothing_hangs(deployment, cell, up, gate, outcome):
    assert up.until(gate.reached), "`up` ended before the phase"
    said, began = len(up.output), time.monotonic()
    with faults.named(cell.fault)(deployment, up, gate):
        gate.release()
        up.until(lambda: _PATIENT.search(up.output, said))
    up.wait()
    outcome.rode_it_out, outcome.seconds_to_end = up.code == 0, time.monotonic() - began
    assert outcome.rode_it_out or cell.fault not in faults.RIDDEN_OUT, "`up` failed"


def _reap_can_find_what_bills(deployment):
    api = deployment.api
    found = droplets.find(DigitalOceanApi(api.token, api.url))
    assert set(api.droplets) <= {one.id for one in found if one.ledger.limits.budget_usd}


def _it_serves_again(deployment, cell, old, outcome):
    """Without another `up`. An orphaned provider may well finish the update."""
    new = deployment.factor
    wanted = {new} if outcome.rode_it_out else {old, new} if cell.fault == "orphaned" else {old}
    deadline = time.monotonic() + _RETURN_SECONDS
    while (answer := deployment.answer()) not in wanted:
        assert answer in (None, old, new), f"a damaged release answers {answer}"
        assert time.monotonic() < deadline, f"the answer stays {answer}, and not one of {wanted}"
        time.sleep(2)
    outcome.served = "old" if answer == old else "new"


def _the_next_up_converges(deployment, cell, outcome):
    _following_advice(deployment, deployment.project.up, outcome)
    assert deployment.answer() == deployment.factor, "the wanted release does not serve"
    kinds = sorted(left.split()[0] for left in deployment.api.leftovers())
    assert kinds == ["droplet", "firewall", "key"], f"the account has {kinds}"
    deployment.host.run("systemctl is-active tritonup-guard.timer")
    if cell.phase == "sync" and cell.fault != "corruption":
        sent = deployment.host.ssh_bytes
        assert sent < phases.WEIGHTS_BYTES - phases.STALL_BYTES / 4, f"not resumed: {sent} bytes"


def _following_advice(deployment, command, outcome):
    """The one recovery that a fault may call for is that of the lock of a killed `pulumi`."""
    done = command(STACK, check=False, timeout=HUNG_SECONDS)
    if done.code and "currently locked" in done.output and "`pulumi cancel`" in done.output:
        outcome.needed_cancel = True
        deployment.project.pulumi("cancel", "--yes", "--stack", STACK)
        done = command(STACK, check=False, timeout=HUNG_SECONDS)
    assert done.code == 0, f"the next `{command.__name__}` failed"
