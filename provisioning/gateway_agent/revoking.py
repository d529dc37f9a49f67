"""End the streams that a reload has left to a removed key or network, and no others.

nginx's old workers serve their streams for as long as those last, and no signal ends just some.
So this borrows a worker's socket, and shuts it down.
"""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path

_KEY_SOURCES = ip_network("127.128.0.0/9")  # As in layout.py.
_WATCH_SECONDS = 60  # After that, an old worker has no connection on which a request can begin.
_ESTABLISHED = "01"
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # Their numbers on x86-64 and on ARM alike.


@dataclass(frozen=True)
class Connection:
    inode: str
    address: IPv4Address | IPv6Address
    port: int
    peer: IPv4Address | IPv6Address


@dataclass(frozen=True)
class Rules:
    """Those of one version of the gateway."""

    sources: tuple[str, ...]
    networks: tuple[str, ...]
    ports: tuple[int, ...]


class Revoker:
    def __init__(self, pid_file: Path, grace_seconds: float) -> None:
        self._pid_file, self._grace = pid_file, grace_seconds
        self._last_held: dict[Rules, float] = {}
        self._watch_until = 0.0

    def enforce(
        self, sources: Sequence[str], networks: Sequence[str], ports: Sequence[int]
    ) -> None:
        """Cut each connection that no rules of the last `grace_seconds` allow."""
        now, rules = time.monotonic(), Rules(tuple(sources), tuple(networks), tuple(ports))
        recent = {old: at for old, at in self._last_held.items() if now - at < self._grace}
        if recent.keys() != {rules} or len(self._last_held) > 1:
            self._watch_until = now + _WATCH_SECONDS
        self._last_held = {**recent, rules: now}
        if now > self._watch_until or not (workers := list(self._old_workers())):
            return
        connections = {f"socket:[{one.inode}]": one for one in _connections()}
        for worker in workers:
            for descriptor, target in _descriptors(worker):
                if (one := connections.get(target)) and not self._allows(one):
                    _cut(worker, descriptor, one)

    def _allows(self, one: Connection) -> bool:
        held = self._last_held
        if one.address in _KEY_SOURCES:
            return any(str(one.address) in rules.sources for rules in held)
        if any(one.port in rules.ports for rules in held):
            return any(one.peer in ip_network(net) for rules in held for net in rules.networks)
        return True

    def _old_workers(self) -> Iterator[int]:
        try:
            master = self._pid_file.read_text().strip()
        except OSError:
            return
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                parent = (folder / "stat").read_bytes().rpartition(b")")[2].split()[1:2]
                if parent == [master.encode()] and b"shutting" in (folder / "cmdline").read_bytes():
                    yield int(folder.name)


def _connections() -> Iterator[Connection]:
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for row in map(str.split, Path("/proc/net", table).read_text().splitlines()[1:]):
                if row[3] == _ESTABLISHED:
                    yield Connection(row[9], *_end(row[1]), _end(row[2])[0])


def _end(text: str) -> tuple[IPv4Address | IPv6Address, int]:
    digits, port = text.split(":")
    words = (int(digits[at : at + 8], 16) for at in range(0, len(digits), 8))
    return ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words)), int(port, 16)


def _descriptors(process: int) -> Iterator[tuple[int, str]]:
    with suppress(OSError):
        for link in Path(f"/proc/{process}/fd").iterdir():
            with suppress(OSError):
                yield int(link.name), os.readlink(link)  # noqa: PTH115


def _cut(worker: int, descriptor: int, connection: Connection) -> None:
    try:
        copy = _borrow(worker, descriptor)
    except OSError as error:
        # Linux before 5.6 lends no socket. Then all of this worker's streams must go.
        with suppress(OSError):
            if dict(_descriptors(worker)).get(descriptor) == f"socket:[{connection.inode}]":
                os.kill(worker, signal.SIGTERM)
                print(f"Ended an old worker to cut a stream: {error.strerror}.", file=sys.stderr)
        return
    if str(os.fstat(copy).st_ino) != connection.inode:  # It has ended, and the number was reused.
        os.close(copy)
        return
    with suppress(OSError), socket.socket(fileno=copy) as borrowed:
        borrowed.shutdown(socket.SHUT_RDWR)
        print("Cut a connection of a key or a network that was removed.", file=sys.stderr)


def _borrow(process: int, descriptor: int) -> int:
    handle = _system_call(_PIDFD_OPEN, process, 0)
    try:
        return _system_call(_PIDFD_GETFD, handle, descriptor, 0)
    finally:
        os.close(handle)


def _system_call(*numbers: int) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, numbers))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
