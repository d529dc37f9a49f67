"""Triton's three ports on loopback, and the OpenAI front's."""

import socket
from collections.abc import Collection
from contextlib import suppress

import psutil

from tritonup.errors import DeployError
from tritonup.front.companion import PORT_OFFSET

ADDRESS = "127.0.0.1"
_ROLES = ("HTTP", "gRPC", "metrics")


def ports_from(port: int) -> range:
    """The HTTP, gRPC and metrics ports."""
    return range(port, port + len(_ROLES))


def urls(port: int) -> dict[str, str]:
    """The stack's outputs for these ports. gRPC has no scheme, as `tritonclient` wants it."""
    http, grpc, metrics = (f"{ADDRESS}:{number}" for number in ports_from(port))
    return {"httpUrl": f"http://{http}", "grpcUrl": grpc, "metricsUrl": f"http://{metrics}/metrics"}


def front_port(port: int) -> int:
    return port + PORT_OFFSET


def base_url(port: int) -> str:
    """The front's output."""
    return f"http://{ADDRESS}:{front_port(port)}/v1"


def require_free(port: int, *, ours: Collection[int] = ()) -> None:
    """Raise `DeployError` if one of the ports is taken, leaving aside those in `ours`."""
    for role, number in zip(_ROLES, ports_from(port), strict=True):
        if number not in ours:
            _require(number, role, "three")


def require_free_for_front(port: int, *, ours: Collection[int] = ()) -> None:
    """The front would share its port with another stack's, and not notice."""
    if front_port(port) not in ours:
        _require(front_port(port), "the OpenAI front", "four")


def _require(number: int, role: str, many: str) -> None:
    try:
        socket.create_server((ADDRESS, number)).close()
    except OSError as error:
        cause = f"is taken by {holder}" if (holder := _holder(number)) else f"is taken ({error})"
        raise DeployError(
            f"Port {number}, for {role}, {cause}. End that program, or choose {many} free "
            "ports in a row with `pulumi config set port FIRST`."
        ) from None


def _holder(port: int) -> str | None:
    with suppress(psutil.Error):
        for connection in psutil.net_connections("tcp"):
            listens = connection.status == psutil.CONN_LISTEN
            if listens and connection.laddr and connection.laddr.port == port and connection.pid:
                return f"{psutil.Process(connection.pid).name()} (pid {connection.pid})"
    return None
