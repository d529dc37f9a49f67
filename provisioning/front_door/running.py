"""What the commands do with a rented host, which may be a front door."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from provisioning import journal
from provisioning.connection import Access, Remote, connect
from provisioning.front_door import paths, visit
from provisioning.running import HostRunning, access_of
from tritonup.errors import TritonupError, UnreachableError
from tritonup.guard import words
from tritonup.guard.health import NOT_CHECKED, WORKING, GuardHealth
from tritonup.ops.report import DeploymentStatus, DoorReport, Health
from tritonup.ops.running import LogSource
from tritonup.progress import OnProgress
from tritonup.state import StackState
from tritonup.targets import Outputs
from tritonup.wake import OUTPUT
from tritonup.wake.state import DoorState, Phase

if TYPE_CHECKING:
    from tritonup.rollout.control import Control


class DoorRunning(HostRunning):
    """Behind a door, the GPU's own login is in no output, and the door tells it."""

    def door(self) -> DoorReport | None:
        if not self.outputs.get(OUTPUT):
            return None
        with self._visiting() as remote:
            return _report(visit.look(remote))

    def tell_door(self, verb: str, report: OnProgress) -> DoorReport:
        if not self.outputs.get(OUTPUT):
            return super().tell_door(verb, report)
        with self._visiting() as remote:
            return _report(visit.order(remote, verb, report))

    def observe(self, status: DeploymentStatus, interval: float) -> None:
        try:
            status.door = door = self.door()
        except TritonupError as error:
            status.health = Health.UNREACHABLE
            status.notes.append(f"The front door does not answer. {error}")
            return
        super().observe(status, interval if not door or door.phase == Phase.AWAKE else 0)
        if door and door.phase != Phase.AWAKE:
            status.window_seconds = None
            if status.health == Health.READY:
                status.health = Health(door.phase)
        if door and door.problems and status.health != Health.UNREACHABLE:
            status.health = Health.DEGRADED

    def hardware(self) -> str:
        """`size` may be a list, of which the cloud had one."""
        size = self.outputs.get("size")
        if self.outputs.get(OUTPUT):
            return "the GPU server that the front door has rented"
        return f"a {size} server" if size else super().hardware()

    def logs(
        self, source: LogSource, *, lines: int, follow: bool, report: OnProgress
    ) -> Iterator[str]:
        if source != LogSource.DOOR:
            running = self if source == LogSource.GATEWAY else self._on_the_gpu()
            return HostRunning.logs(running, source, lines=lines, follow=follow, report=report)
        units = [word for unit in paths.UNITS for word in ("--unit", unit)]
        return journal.log_lines(self._login(), units, lines=lines, follow=follow, report=report)

    @contextmanager
    def control(self) -> Iterator[tuple["Control", Any]]:
        with HostRunning.control(self._on_the_gpu()) as control:
            yield control

    def watchdog_health(
        self, now: Callable[[], float], login: Outputs | None = None
    ) -> GuardHealth:
        if login or not self.outputs.get(OUTPUT):
            return super().watchdog_health(now, login)
        try:
            state = self._state()
            health = HostRunning.watchdog_health(self._on_the_gpu(state), now)
        except TritonupError as error:
            return GuardHealth(NOT_CHECKED, str(error))
        if health.state == WORKING and state.phase == Phase.AWAKE:  # The door is the first to act.
            return replace(health, idle_ends=int(state.idle_ends))
        return health

    def _on_the_gpu(self, state: DoorState | None = None) -> HostRunning:
        if not self.outputs.get(OUTPUT):
            return self
        if not ((gpu := (state or self._state()).gpu) and gpu.host_key):
            raise UnreachableError(
                "The GPU is not awake. `tritonup wake` wakes it, and `tritonup logs --source door` "
                "shows what its last wakes did."
            )
        login = {"sshAddress": gpu.public_address, "sshHostKey": gpu.host_key}
        return replace(self, outputs={**self.outputs, **login})

    def _state(self) -> DoorState:
        with self._visiting() as remote:
            return visit.look(remote).state or DoorState()

    @contextmanager
    def _visiting(self) -> Iterator[Remote]:
        with connect(self._login()) as remote:
            yield remote

    def _login(self) -> Access:
        if self.outputs.get(OUTPUT):
            return access_of(self.stack, self.outputs)
        # A door whose first `up` failed is in no output, and its log is the one most wanted.
        text = self.stack.pulumi("stack", "export", "--show-secrets", doing="read the door's login")
        for door in (one["outputs"] for one in StackState(text).dynamic("DoorDroplet")):
            return Access.from_props({**door, "hostKeys": [door["hostKey"]]})
        raise TritonupError(f"The stack `{self.stack.name}` has no front door.")


def _report(found: visit.DoorStatus) -> DoorReport:
    state = found.state or DoorState()
    problems = [f"The front door's {name} is down. Run `pulumi up`." for name in found.stopped]
    if state.pause:
        problems.append(f"{state.pause} {state.last_error}".strip())
    return DoorReport(
        phase=state.phase,
        since=words.iso(state.since),
        server=state.gpu.name if state.gpu else None,
        step=state.steps[-1][1] if state.steps and state.phase == Phase.WAKING else None,
        idle_seconds=max(0, int(found.now - state.last_used))
        if state.phase == Phase.AWAKE
        else None,
        last_end=state.last_end or None,
        problems=problems,
    )
