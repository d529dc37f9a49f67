"""Run commands and write files on a host, as root."""

from __future__ import annotations

import copy
import io
import re
import secrets
import select
import shlex
import socket
import tarfile
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from provisioning import layout, templates
from provisioning.access import Access, Route
from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.lazy import LazyModule

if TYPE_CHECKING:
    import fabric
    import paramiko
else:
    paramiko = LazyModule("paramiko")

_PRELUDE = (
    "set -euo pipefail; umask 022; export LC_ALL=C PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin"
)
_TIMED_OUT = 124  # The status of `timeout`.
_SUPERSEDED = 113
_GRACE_SECONDS = 10
_OPEN_SECONDS = 60
_CHUNK = 1 << 16
_SUDO_REFUSAL = re.compile(r"sudo(-rs)?: .*(is required|not found|a tty)|not in the sudoers")


class HostUnreachableError(DeployError):
    """The host does not answer, or the connection to it broke."""


class GatedError(HostUnreachableError):
    """The host takes our login, but answers with a message in place of running a command."""


class SupersededError(DeployError):
    """This connection may no longer change the host."""


class StoppedError(DeployError):
    """The command was ended, since another beside it has failed."""


@dataclass(frozen=True)
class Done:
    """How a command ended."""

    code: int
    stdout: str
    stderr: str


class Remote:
    """An open connection, which several threads may use at once."""

    def __init__(self, connection: fabric.Connection, access: Access, route: Route) -> None:
        self._connection = connection
        self._transport: paramiko.Transport = connection.transport
        self.access, self.route = access, route
        key = self._transport.get_remote_server_key()
        self.host_key = f"{key.get_name()} {key.get_base64()}"
        self.sudo = "" if route.user == "root" else "sudo -n "
        self._prelude, self._mark = _PRELUDE, ""
        self._channels: weakref.WeakSet[paramiko.Channel] = weakref.WeakSet()
        self._opening = threading.Lock()
        self.stopped = threading.Event()

    def take_over(self) -> None:
        """Become the host's one deployer. Once another is, all further commands fail.

        The provider of a `pulumi` that was killed may live on, and must not disturb the next one.
        Scripts can now call `exclusively`, to keep any other from taking over until they end.
        """
        token, self._prelude = secrets.token_hex(8), _PRELUDE
        script = templates.script("take-over.sh", token=token)
        self.run(script, doing="begin the deployment", timeout=900)
        check = templates.script("as-deployer.sh", token=token, superseded=_SUPERSEDED)
        self._prelude = f"{_PRELUDE}; {check.strip()}"

    def stoppable(self) -> Remote:
        """The same connection, for commands that `stop` can end."""
        other = copy.copy(self)
        other.stopped, other._mark = threading.Event(), f"stop-{secrets.token_hex(8)}"
        other._prelude += f"; [ ! -e {layout.RUN}/{other._mark} ]"
        return other

    def stop(self, other: Remote) -> None:
        """Have all commands of a `stoppable` connection raise `StoppedError`, now and later."""
        other.stopped.set()
        script = templates.script("stop-commands.sh")
        self.run(script, doing="end the other steps", stdin=other._mark)

    def run(
        self,
        script: str,
        *,
        doing: str,
        timeout: float = 60,
        stdin: str | bytes = b"",
        check: bool = True,
    ) -> Done:
        """Run Bash text. `doing` completes "Could not …". Secrets belong in `stdin` alone."""
        # The host enforces the deadline too, so that nothing runs on after we gave up.
        limit = f"timeout --kill-after={_GRACE_SECONDS // 2} {timeout:g}"
        command = f"{self.sudo}{limit} bash -c {shlex.quote(f'{self._prelude}; {script}')}"
        done = self._in_shell(command, doing, _bytes(stdin), timeout + _GRACE_SECONDS)
        if self.stopped.is_set():
            raise StoppedError(f"Did not {doing}, since another step failed.")
        if done.code and self.sudo and _SUDO_REFUSAL.search(done.stderr):
            raise DeployError(
                f"`{self.route.user}` cannot become root on {self.route.hostname}:\n"
                f"{tail(done.stderr)}\nGive that user passwordless sudo, or set `sshUser` to root."
            )
        if done.code == _SUPERSEDED:
            raise SupersededError(
                f"Could not {doing}: another update has taken the host over, or the host gave "
                "this one up after a silence. Run `pulumi up` again when no other is running."
            )
        if done.code == _TIMED_OUT:
            raise failure(doing, script, done, f"did not finish in {timeout:.0f} s")
        if check and done.code:
            raise failure(doing, script, done)
        return done

    def require_shell(self) -> None:
        """Raise `GatedError` unless the host runs our commands."""
        self._in_shell("true", "log in", b"", _OPEN_SECONDS)

    def write(self, path: str, content: str | bytes, *, mode: int = 0o644) -> None:
        """Replace a file at once. Until it is whole, only root can read it."""
        data = _bytes(content)
        script = templates.script("write-file.sh", path=path, size=len(data), mode=f"{mode:o}")
        self.run(script, doing=f"write {path}", stdin=data)

    def write_folder(self, path: str, files: Mapping[str, str | bytes]) -> None:
        """Replace a folder with one of `files`, which only root can read."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(_bytes(content)), 0o600
                tar.addfile(entry, io.BytesIO(_bytes(content)))
        script = templates.script("write-folder.sh", path=path)
        self.run(script, doing=f"write {path}", stdin=archive.getvalue())

    @contextmanager
    def forward(self, port: int) -> Iterator[int]:
        """Yield a loopback port of this computer that leads to `port` on the host's loopback."""
        with socket.create_server(("127.0.0.1", 0)) as listener, self._relaying(listener, port):
            yield listener.getsockname()[1]

    @contextmanager
    def forward_privately(self, port: int) -> Iterator[str]:
        """Like `forward`, but yield a Unix socket's path, closed to this computer's other users."""
        with (
            tempfile.TemporaryDirectory(prefix="tritonup-", dir="/tmp") as folder,  # A short path.
            socket.create_server(f"{folder}/socket", family=socket.AF_UNIX) as listener,
            self._relaying(listener, port),
        ):
            yield listener.getsockname()

    @contextmanager
    def _relaying(self, listener: socket.socket, port: int) -> Iterator[None]:
        def accept() -> None:
            with suppress(OSError):
                while True:
                    client, _ = listener.accept()
                    threading.Thread(target=self._relay, args=(client, port), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        try:
            yield
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)

    def _relay(self, client: socket.socket, port: int) -> None:
        with client, suppress(OSError, EOFError, paramiko.SSHException):
            if client.family == socket.AF_INET:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._channel_to(port) as channel:
                both: list[socket.socket | paramiko.Channel] = [client, channel]
                while True:
                    source = select.select(both, [], [])[0][0]
                    if not (data := source.recv(_CHUNK)):
                        return
                    (channel if source is client else client).sendall(data)

    def _channel_to(self, port: int) -> paramiko.Channel:
        with suppress(paramiko.SSHException):
            ends = (("127.0.0.1", port), ("127.0.0.1", 0))
            return self._transport.open_channel("direct-tcpip", *ends, timeout=_OPEN_SECONDS)
        # SSH's own forwarding may be turned off, and Triton's ports are open to root alone.
        channel = self._transport.open_session(timeout=_OPEN_SECONDS)
        relay = shlex.quote(templates.script("relay.sh", port=port))
        # A login script's greeting would end up in the stream, so that starts at a mark.
        channel.exec_command(f"printf '\\0'; {self.sudo}bash -c {relay} 2> /dev/null")
        while channel.recv(1) not in (b"\0", b""):
            pass
        return channel

    def _in_shell(self, command: str, doing: str, stdin: bytes, seconds: float) -> Done:
        """sshd may run a forced command in place of ours, so the output starts with a mark."""
        try:
            done = self._exchange(f"printf '\\0'; {command}", stdin, seconds)
        except (OSError, EOFError, paramiko.SSHException):
            raise HostUnreachableError(
                f"Could not {doing}: the connection to {self.route.hostname} was lost. "
                "Try again when the host answers."
            ) from None
        _greeting, mark, output = done.stdout.partition("\0")
        if mark:
            return Done(done.code, output, done.stderr)
        said = (
            f"Could not {doing}: {self.route.hostname} lets `{self.route.user}` in, but runs no "
            f"command. It answers:\n{tail(done.stdout + done.stderr, 5) or '  (nothing)'}\n"
        )
        if done.code > 0:
            raise DeployError(f"{said}Give that user a shell, or set `sshUser` to one that has it.")
        raise GatedError(
            f"{said}A new host does this until its first boot has ended, so try again in some "
            "minutes. If it lasts, look for `ForceCommand` in the host's sshd_config."
        )

    def _exchange(self, command: str, stdin: bytes, seconds: float) -> Done:
        """Fabric's own `run` sends standard input byte by byte, and reconnects unasked."""
        channel = self._open_session(seconds)
        # A silent host would keep the calls below waiting for ever.
        watchdog = threading.Timer(seconds, self._transport.close)
        watchdog.daemon = True
        watchdog.start()
        try:
            with channel:
                channel.exec_command(command)
                stderr: list[bytes] = []
                helpers = (
                    threading.Thread(target=_send, args=(channel, stdin), daemon=True),
                    threading.Thread(
                        target=lambda: stderr.append(channel.makefile_stderr("rb").read()),
                        daemon=True,
                    ),
                )
                for helper in helpers:
                    helper.start()
                stdout = channel.makefile("rb").read()
                code = channel.recv_exit_status()
                helpers[1].join()
        finally:
            watchdog.cancel()
        if code == -1 and not self._still_connected():
            raise EOFError
        return Done(code, stdout.decode(errors="replace"), stderr[0].decode(errors="replace"))

    def _open_session(self, seconds: float) -> paramiko.Channel:
        """A command waits its turn where sshd's `MaxSessions` is low."""
        while True:
            with self._opening:
                busy = not all(channel.closed for channel in self._channels)
                try:
                    self._channels.add(channel := self._transport.open_session(timeout=seconds))
                    return channel
                except paramiko.ChannelException:
                    if not busy:
                        raise
                except paramiko.SSHException:  # The host is silent.
                    self._transport.close()
                    raise
            time.sleep(0.2)

    def _still_connected(self) -> bool:
        time.sleep(0.1)  # A transport that ends closes its channels first.
        return self._transport.is_active()


def failure(doing: str, script: str, done: Done, cause: str = "") -> DeployError:
    """The error for a failed command: what it was, and the end of its output."""
    lines = [line for line in script.splitlines() if line.strip() and not line.startswith("#")]
    shown = f"`{lines[0]}`" if len(lines) == 1 else "This script:\n" + tail("\n".join(lines), 30)
    joint = " " if len(lines) == 1 else "\n"
    cause = cause or f"exited with {done.code}"
    output = tail(done.stdout + done.stderr) or "  (no output)"
    return DeployError(f"Could not {doing}. {shown}{joint}{cause}:\n{output}")


def _send(channel: paramiko.Channel, data: bytes) -> None:
    # A command that fails early reads no further, and its status tells more than this error.
    with suppress(OSError, EOFError, paramiko.SSHException):
        channel.sendall(data)
        channel.shutdown_write()


def _bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content
