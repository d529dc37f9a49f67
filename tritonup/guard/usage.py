"""Whether a host's Triton is in use, as seen on that host."""

import re
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, ip_network
from pathlib import Path

from tritonup.guard import web

_SAMPLE = re.compile(r"^([a-z_:]+)(?:\{.*\})? (\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)(?: \d+)?$", re.M)
_FINISHED = ("nv_inference_request_success", "nv_inference_request_failure")
_UNDER_WAY = ("nv_inference_pending_request_count", "vllm:num_requests_running")
_CONNECTIONS = Path("/proc/net/tcp")
_ESTABLISHED = "01"


@dataclass(frozen=True)
class Requests:
    """Of inference alone: Triton counts neither health checks nor scrapes."""

    finished: float
    under_way: float


def scrape(metrics_url: str) -> Requests | None:
    """`None` while Triton is down."""
    try:
        response = web.request("GET", metrics_url, timeout=5)
    except web.NoAnswerError:
        return None
    if response.status != 200:
        return None
    samples = _SAMPLE.findall(response.body.decode(errors="replace"))
    return Requests(
        finished=sum(float(value) for name, value in samples if name in _FINISHED),
        under_way=sum(float(value) for name, value in samples if name in _UNDER_WAY),
    )


def connected_from(address: str) -> bool:
    """Whether a connection from `address`, which may list several networks, is open.

    No metric shows a request that is executing. So the gateway sends inferences, and nothing
    else, from addresses of their own.
    """
    networks = [ip_network(word) for word in address.split()]
    try:
        rows = [line.split() for line in _CONNECTIONS.read_text().splitlines()[1:]]
    except OSError:
        return False
    numbers = {int(row[1][:8], 16) for row in rows if row[3] == _ESTABLISHED}
    sources = (IPv4Address(number.to_bytes(4, sys.byteorder)) for number in numbers)
    return any(source in network for source in sources for network in networks)


def last_touched(files: Iterable[Path]) -> float:
    times = [0.0]
    for file in files:
        with suppress(OSError):
            times.append(file.stat().st_mtime)
    return max(times)


def is_here(addresses: Iterable[str]) -> bool:
    """Whether this machine has one of the addresses."""
    for address in addresses:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
            return True
    return False
