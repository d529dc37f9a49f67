"""What a test host takes for the internet: DNS, apt, NVIDIA's sites, a pip index and the Hub."""

import contextlib
import socket
import ssl
import struct
import threading
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from tests.rig import apt, downloads, hub, roots
from tests.rig.certificates import APT, HUB, NAMES, PIP, REGISTRY, TOOLKIT, certificates
from tests.rig.janitor import Slot
from tests.rig.network import Network
from tests.rig.registry import Registry
from tests.rig.throttle import Throttle, Throttled
from tests.rig.web import Reply, Server


def _file(top: Path, path: str) -> Reply:
    file = (top / path.lstrip("/")).resolve()
    if not (file.is_relative_to(top.resolve()) and file.is_file()):
        return Reply(404, b"Not found\n")
    return Reply(200, file.open("rb"), {"Content-Length": str(file.stat().st_size)})


def _pip(path: str) -> Reply:
    kind, _, name = path.strip("/").partition("/")
    package = canonicalize_name(name.split("-")[0]) if kind == "files" else name
    wheels = {wheel.name: wheel for wheel in (*downloads.index(), *downloads.rare(package))}
    if kind == "files" and name in wheels:
        reply = _file(wheels[name].parent, name)
        reply.headers["Cache-Control"] = "max-age=365000000, immutable, public"  # As PyPI's.
        return reply
    found = [file for file in wheels if canonicalize_name(file.split("-")[0]) == name]
    if kind != "simple" or not found:
        return Reply(404, b"Not found\n")
    links = "".join(f'<a href="/files/{quote(file)}">{file}</a>\n' for file in found)
    return Reply(200, f"<!DOCTYPE html>\n{links}".encode(), {"Content-Type": "text/html"})


def _resolve(query: bytes, address: str, records: dict[str, str]) -> bytes:
    """The DNS answer: the rig's names have an IPv4 address, and no other name exists."""
    labels, end = [], 12
    while length := query[end]:
        labels.append(query[end + 1 : end + 1 + length].decode().lower())
        end += 1 + length
    name = ".".join(labels)
    known, address = name in NAMES or name in records, records.get(name, address)
    answers = int(known and query[end + 1 : end + 3] == b"\0\1")
    header = query[:2] + struct.pack("!5H", 0x8180 if known else 0x8183, 1, answers, 0, 0)
    record = struct.pack("!3HIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(address)
    return header + query[12 : end + 5] + record * answers


class Services:
    def __init__(self, slot: Slot, network: Network):
        self.requests: list[tuple[str, str]] = []  # (host name, path)
        self._faults, self._lock = {}, threading.Lock()
        self._throttles = {}
        self.records: dict[str, str] = {}  # A test's own names, with their addresses.
        self.dns_address = network.gateway
        self.hub_models = {}  # A test's own repositories, as `hub.answer` takes them.
        self.observer = None  # Gets each request's host name and path, before it is answered.
        self._registry = Registry(slot)
        self._sites = {APT: apt.debian_repository(roots.packages())}
        self._sites[TOOLKIT] = apt.toolkit_repository()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificates() / "server.pem")
        self._servers = [
            Server(network.bind(80), self._answer),
            Server(network.bind(443), self._answer, tls),
        ]
        self._dns = network.bind(53, socket.SOCK_DGRAM)
        threading.Thread(target=self._serve_dns, args=(network.gateway,), daemon=True).start()

    def fail(self, name: str, *, status=500, times: int | None = None, path="") -> None:
        """Answer the next requests to a site, whose path holds `path`, with an error."""
        if name not in NAMES:
            raise ValueError(f"{name} is none of {NAMES}")
        self._faults[name] = [status, float("inf") if times is None else times, path]

    def throttle(self, name: str, bytes_per_second: float) -> None:
        """Have all downloads from a site share this rate, until `heal`."""
        if name not in NAMES:
            raise ValueError(f"{name} is none of {NAMES}")
        self._throttles[name] = Throttle(bytes_per_second)

    def heal(self) -> None:
        self._faults.clear()
        self._throttles.clear()

    def move_tag(self, tag: str, to: str) -> None:
        """Have a tag of the registry name another image. The old one stays, under its digest."""
        self._registry.move(tag, to)

    def _answer(self, request) -> Reply:
        reply, throttle = self._reply(request), self._throttles.get(request.headers.get("Host"))
        if throttle and hasattr(reply.body, "read"):
            reply.body = Throttled(reply.body, throttle)
        return reply

    def _reply(self, request) -> Reply:
        name, path = request.headers.get("Host", ""), unquote(urlsplit(request.path).path)
        if observer := self.observer:
            observer(name, path)
        with self._lock:
            self.requests.append((name, path))
            fault = self._faults.get(name)
            if fault and fault[1] > 0 and fault[2] in path:
                fault[1] -= 1
                return Reply(fault[0], b"The rig was told to fail this request.\n")
        if name in self._sites:
            return _file(self._sites[name], path)
        if name == REGISTRY:
            return self._registry.answer(request)
        if name == HUB:
            return hub.answer(path, self.hub_models, hub.token_of(request))
        return _pip(path) if name == PIP else Reply(404, b"No such site\n")

    def _serve_dns(self, address):
        with self._dns:
            while (packet := self._dns.recvfrom(4096))[1]:
                with contextlib.suppress(IndexError, OSError, UnicodeError):
                    self._dns.sendto(_resolve(packet[0], address, self.records), packet[1])

    def close(self) -> None:
        for server in self._servers:
            server.close()
        with contextlib.suppress(OSError):  # It complains, but it does wake the reader.
            self._dns.shutdown(socket.SHUT_RD)
        self._registry.close()
