"""What the commands do with a stack whose Triton runs on a host that SSH reaches."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from provisioning import journal, layout
from provisioning.connection import Access, Remote, connect
from provisioning.host_status import watchdog_pulse
from tritonup.errors import TritonupError, UnreachableError
from tritonup.guard import policy
from tritonup.guard.health import NOT_CHECKED, NOT_WORKING, WORKING, GuardHealth
from tritonup.ops import heartbeat
from tritonup.ops.running import LogSource, Running
from tritonup.ops.server import ServerAddress, reading
from tritonup.progress import OnProgress
from tritonup.settings.host import HostSettings
from tritonup.stack import Stack
from tritonup.stack.secrets import server_inputs
from tritonup.targets import TARGETS, Outputs

if TYPE_CHECKING:
    from tritonup.rollout.control import Control

_GUARD_UNIT = "tritonup-guard.service"
_MATCHES = {
    LogSource.TRITON: ["--unit", layout.TRITON_UNIT],
    LogSource.GATEWAY: ["--unit", layout.GATEWAY_UNIT, "--unit", layout.AGENT_UNIT],
    LogSource.OPENAI: ["--identifier", layout.FRONT],
    # Of systemd's lines only the warnings, since it announces a run every 15 seconds.
    LogSource.GUARD: [f"_SYSTEMD_UNIT={_GUARD_UNIT}", "+", f"UNIT={_GUARD_UNIT}", "PRIORITY=4"],
}


class HostRunning(Running):
    def logs(
        self, source: LogSource, *, lines: int, follow: bool, report: OnProgress
    ) -> Iterator[str]:
        # A rented host whose first `up` failed is in no output, and its log is the one most wanted.
        unproved = TARGETS[self.target].cloud and not self.outputs.get("sshPrivateKey")
        logins = (one.get("access") for one in (server_inputs(self.stack) if unproved else ()))
        login = next((one for one in logins if isinstance(one, dict)), None)
        access = Access.from_props(login) if login else access_of(self.stack, self.outputs)
        return journal.log_lines(
            access, _MATCHES[source], lines=lines, follow=follow, report=report
        )

    @contextmanager
    def reach(self, *, wait: float = 0) -> Iterator[ServerAddress]:
        """Through SSH if the ports are closed to this computer: the gateway lets loopback in."""
        first = urlsplit(self.require("httpUrl")).port or 443
        server = ServerAddress.from_outputs(self.outputs)
        with ExitStack() as held:
            if obstacle := server.obstacle():
                try:
                    remote = held.enter_context(
                        connect(access_of(self.stack, self.outputs), wait=wait)
                    )
                    ports = [held.enter_context(remote.forward(first + n)) for n in range(3)]
                except TritonupError as error:
                    raise UnreachableError(f"{obstacle} SSH fails too: {error}") from None
                forwarded = ServerAddress.on_loopback(ports, scheme="https")
                server = replace(
                    forwarded,
                    api_key=server.api_key,
                    ca_cert=server.ca_cert,
                    openai_url=server.openai_url and f"{forwarded.http_url}/v1",
                )
                if server.obstacle():
                    raise UnreachableError(
                        "The host is up, but its gateway does not answer. "
                        "`tritonup logs --source gateway` says why, and `pulumi up` starts it."
                    )
            yield server

    @contextmanager
    def control(self) -> Iterator[tuple["Control", "_HostFiles"]]:
        with (
            triton_ports(self.stack, self.outputs) as triton,
            self.grpc(triton.grpc_url) as control,
        ):
            yield control, _HostFiles(triton.remote)

    def watchdog_health(
        self, now: Callable[[], float], login: Outputs | None = None
    ) -> GuardHealth:
        try:
            access = Access.from_props(login) if login else access_of(self.stack, self.outputs)
            try:
                armed, metrics = watchdog_pulse(access)
            except TritonupError:
                armed, metrics = True, self._heartbeat_at_the_gateway(access.address)
            beat = heartbeat.Heartbeat.parse(metrics)
        except TritonupError:
            return GuardHealth(NOT_CHECKED, "The server answers neither by SSH nor at its gateway.")
        if not armed:
            stopped = "Its timer was stopped or removed. `pulumi up` restores it."
            return GuardHealth(NOT_WORKING, stopped)
        if beat is None:
            return GuardHealth(
                NOT_WORKING,
                "It has not read its limits since the server booted. "
                "`tritonup logs --source guard` says why.",
            )
        if silence := beat.silence(now()):
            return GuardHealth(NOT_WORKING, silence)
        idle = beat.cause == policy.IDLE and beat.ends is not None
        return GuardHealth(WORKING, idle_ends=int(beat.ends or 0) if idle else None)

    def _heartbeat_at_the_gateway(self, address: str) -> str:
        if (outputs := self.stack.outputs()).get("sshAddress") == address:
            with reading(ServerAddress.from_outputs(outputs)) as reader:
                answer = reader.get(heartbeat.url(reader))
            if answer.status_code in (200, 404):  # With 404, the guard has written nothing.
                return answer.text if answer.ok else ""
        raise UnreachableError("The gateway does not give the guard's metrics.")


@dataclass(frozen=True)
class Forwarded:
    """Triton's own ports, as they appear on this computer's loopback: no TLS, key or gateway."""

    http_url: str
    grpc_url: str
    metrics_url: str
    remote: Remote


def access_of(stack: Stack, outputs: Mapping[str, Any] | None = None) -> Access:
    """How to log in. Pass the stack's `outputs` if you have them, since reading them is slow."""
    if outputs is None or not outputs.get("sshAddress"):
        settings = stack.settings()
        if not isinstance(settings, HostSettings):
            raise TritonupError(f"The `{settings.target}` target has no host to log in to.")
        if login := settings.login():
            # Pulumi runs in the project's folder, and a command may run below it.
            for key in login.keys() & {"keyFile", "knownHostsFile"}:
                login[key] = str(stack.project.root / Path(login[key]).expanduser())
            return Access.from_props(login)
    outputs = stack.outputs() if outputs is None else outputs
    if not all(map(outputs.get, ("sshAddress", "sshPrivateKey", "sshHostKey"))):
        raise TritonupError(f"The stack `{stack.name}` has no server. Run `pulumi up` first.")
    login = {"private_key": outputs["sshPrivateKey"], "host_keys": (outputs["sshHostKey"],)}
    return Access(outputs["sshAddress"], **login)


@contextmanager
def triton_ports(stack: Stack, outputs: Mapping[str, Any] | None = None) -> Iterator[Forwarded]:
    """Forward Triton's ports. They include model control, so keep the block short."""
    with connect(access_of(stack, outputs)) as remote, ExitStack() as held:
        ports = (held.enter_context(remote.forward(port)) for port in layout.TRITON_PORTS)
        triton = ServerAddress.on_loopback(ports)
        yield Forwarded(triton.http_url, triton.grpc_url, triton.metrics_url, remote)


class _HostFiles:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._path = shlex.quote(layout.UNSETTLED)

    def claim(self) -> bool:
        return self._yes(f"(set -o noclobber; : > {self._path}) 2>/dev/null")

    def held(self) -> bool:
        # A load is no inference, and the cost guard must not take a long one for idleness.
        return self._yes(f"touch {shlex.quote(layout.ACTIVITY_FILE)} && test -e {self._path}")

    def release(self) -> None:
        self._remote.run(f"rm -f {self._path}", doing="mark the server as settled")

    def renew(self, model: str) -> None:
        folder = shlex.quote(f"{layout.MODELS}/live/{model}")
        self._remote.run(f"touch --no-create {folder}/*/", doing=f"have Triton read {model} again")

    def _yes(self, test: str) -> bool:
        script = f"if {test}; then echo yes; fi"
        return "yes" in self._remote.run(script, doing="mark the server as being tuned").stdout
