"""A front door's own gateway, relay and waiting room, here on loopback. The test is the keeper."""

import re
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from provisioning import layout
from provisioning.credentials import Certified
from provisioning.front_door import answers, paths, relay, stored
from provisioning.front_door.notice import Notice
from tests.support.gateway import LoopbackGateway, executable
from tests.support.triton import free_ports, wait_for

ROOM = """
import asyncio, pathlib, sys
from provisioning.front_door.waiting_room import WaitingRoom, serve
asyncio.run(serve(WaitingRoom(pathlib.Path(sys.argv[1])), int(sys.argv[2]), int(sys.argv[2]) + 1))
"""


class LoopbackDoor(ExitStack):
    """`gateway` is what clients call, and `gpu` the gateway of the Triton at the port `triton`."""

    def __init__(self, triton, front=None):
        super().__init__()
        self._triton, self._front = triton, front

    def __enter__(self):
        with ExitStack() as held:
            self.folder = Path(held.enter_context(tempfile.TemporaryDirectory()))
            self.gpu = held.enter_context(LoopbackGateway(self._triton, self._front))
            self.gpu.switch(behind_door=True)
            self.bell = self._file(paths.BELL)
            self.bell.touch()
            self._file(paths.ANSWERS).write_bytes(stored.dumps(answers.record(self.gpu.spec)))
            own, room = free_ports(), free_ports()
            self._write_relay(own, room)
            nginx = [executable(), "-e", "stderr", "-c", self.folder / "nginx.conf"]
            for command in (
                [*nginx, "-g", "daemon off;"],
                [sys.executable, "-c", ROOM, self.folder, str(room)],
            ):
                process = held.enter_context(subprocess.Popen(command))
                held.callback(process.terminate)
            self.gateway = held.enter_context(LoopbackGateway(own, own + 3))
            wait_for(lambda: all(map(_listens, (own, room + 1))), 60)
            self.push(held.pop_all())
        return self

    def open(self):
        stored.replace_file(self._file(paths.OPEN), b"127.0.0.1")

    def shut(self, **notice):
        self._file(paths.OPEN).unlink(missing_ok=True)
        stored.replace_file(self._file(paths.NOTICE), stored.dumps(Notice(**notice)))

    @property
    def held(self):
        text = self.gateway.call("GET /metrics", offset=2).text
        return int(re.search(r"^tritonup_door_held_requests (\d+)", text, re.M)[1])

    def _file(self, path):
        return self.folder / Path(path).name

    def _write_relay(self, own, room):
        spec = self.gpu.spec
        keys = stored.DoorKeys("127.0.0.1", "", spec.api_key, Certified(spec.ca_cert, ""))
        firsts = {layout.HTTP_PORT: own, paths.ROOM_HTTP_PORT: room, paths.GPU_PORT: spec.port}
        ports = {str(old + n): str(new + n) for old, new in firsts.items() for n in range(4)}
        moved = {"/run/tritonup-relay": self.folder, paths.PUBLIC: self.folder}
        for name, text in relay.files(keys, "127.0.0.1").items():
            if name.endswith(".conf"):
                text = re.sub(r"\b\d{4,5}\b", lambda found: ports.get(found[0], found[0]), text)
                for old, new in (moved | {f"user {paths.DOOR_USER}": "user root"}).items():
                    text = text.replace(old, str(new))
            (self.folder / name).write_text(text)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
