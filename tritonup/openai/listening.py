"""Accept connections until SIGTERM, and then leave without dropping a request."""

import asyncio
import ctypes
import logging
import os
import resource
import signal
import socket
import struct
import time
from contextlib import suppress
from typing import Any

from aiohttp import web

from tritonup.errors import DeployError
from tritonup.openai.app import Front

# nginx and the SDK give up an idle connection after 5 s. Closing it sooner could cross a request.
_LINGER_SECONDS = 6
_SO_ATTACH_REUSEPORT_CBPF, _BPF_RETURN = 51, 0x06
_log = logging.getLogger(__name__)


def bind(address: str, port: int, inherited: int | None) -> socket.socket:
    """With SO_REUSEPORT, so that a new front can listen before the old one leaves."""
    try:
        if inherited is not None:
            return socket.socket(fileno=inherited)
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        made = socket.create_server((address, port), family=family, backlog=4096, reuse_port=True)
    except (OSError, OverflowError) as error:
        place = f"port {port}" if inherited is None else f"descriptor {inherited}"
        raise DeployError(f"Cannot listen on {place}: {error}. Free it, or name another.") from None
    _take_new_connections(made)
    return made


def _take_new_connections(listener: socket.socket) -> None:
    """Linux would share them with the old front, and reset one that came just as that closed.

    The filter picks the port's second socket. While there is no second, it has no effect.
    """
    pick_second = ctypes.create_string_buffer(struct.pack("HBBI", _BPF_RETURN, 0, 0, 1))
    program = struct.pack("HP", 1, ctypes.addressof(pick_second))
    with suppress(OSError):
        listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, program)


async def serve(front: Front, listener: socket.socket, drain_seconds: float) -> None:
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
        )
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    runner = front.runner()
    await runner.setup()
    assert runner.server
    door = _Door(listener, runner.server)
    _log.info("Process %d listens at %s.", os.getpid(), listener.getsockname())
    warming = asyncio.create_task(front.catalog.warm())
    await stop.wait()

    front.draining = True
    door.close()
    _log.info("Finishing %d requests.", front.active)
    busy = started = time.monotonic()
    while (now := time.monotonic()) - started < drain_seconds and now - busy < _LINGER_SECONDS:
        open_now = [one.transport for one in runner.server.connections if one.transport]
        if front.active or any(one.get_write_buffer_size() for one in open_now):
            busy = now
        elif not (door.entering or open_now):
            break
        await asyncio.sleep(0.05)
    warming.cancel()
    await runner.cleanup()


class _Door:
    """asyncio's own server drops the connections that are still in its queue when it closes."""

    def __init__(self, listener: socket.socket, server: web.Server) -> None:
        self.entering: set[asyncio.Task[Any]] = set()
        self._listener, self._server = listener, server
        self._loop = asyncio.get_running_loop()
        listener.setblocking(False)
        self._watch()

    def close(self) -> None:
        self._loop.remove_reader(self._listener)
        self._accept()
        self._listener.close()

    def _watch(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except BlockingIOError:
                return
            except ConnectionAbortedError:
                continue
            except OSError as error:  # Out of descriptors, as a rule.
                _log.warning("Cannot accept a connection: %s.", error.strerror)
                self._loop.remove_reader(self._listener)
                self._loop.call_later(1, self._watch)
                return
            entry = self._loop.connect_accepted_socket(self._server, connection)
            self.entering.add(task := self._loop.create_task(entry))
            task.add_done_callback(self.entering.discard)
