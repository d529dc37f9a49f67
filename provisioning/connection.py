"""Log in to a host whose key is known beforehand."""

from __future__ import annotations

import io
import logging
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from provisioning.access import Access, Route, resolve
from provisioning.remote import GatedError, HostUnreachableError, Remote
from tritonup.errors import DeployError
from tritonup.lazy import LazyModule
from tritonup.progress import OnProgress, silent
from tritonup.retry import attempts

if TYPE_CHECKING:
    import fabric
    import paramiko
else:
    fabric = LazyModule("fabric")
    paramiko = LazyModule("paramiko")

__all__ = ["Access", "HostKeyError", "HostUnreachableError", "LoginError", "Remote", "connect"]

_RSA = ("rsa-sha2-512", "rsa-sha2-256", "ssh-rsa")
_KEY_KINDS = ("ssh-ed25519", *(f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)), *_RSA)
_BOOTING_SECONDS = 90
_GATE_PAUSE_SECONDS = 3.0
_KEEPALIVE_SECONDS = 10
_SILENCE_SECONDS = 60

# Otherwise each attempt on a booting host prints a traceback.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class HostKeyError(DeployError):
    """The host is not provably the one that we know."""


class LoginError(DeployError):
    """The host refused our key."""


@contextmanager
def connect(
    access: Access,
    *,
    wait: float = 0,
    timeout: float = 15,
    booting: bool = False,
    report: OnProgress = silent,
) -> Iterator[Remote]:
    """Keep trying an unreachable host for `wait` seconds, for `timeout` seconds each time.

    A host that takes the login but runs no commands yet counts as unreachable.
    A wrong host key or a refused login ends the wait, but a host that is `booting` gets some
    time to write its keys. Nothing is ever sent to a host that shows a wrong key.
    """
    route = resolve(access)
    if not route.host_keys:
        raise HostKeyError(
            f"{route.known_as} is not in {access.known_hosts_file or 'your known_hosts'}. Log in "
            f"once with `ssh -p {route.port} {route.user}@{access.address}`, check the "
            "fingerprint that it shows, and try again."
        )
    announce, first_refusal = cache(report), cache(time.monotonic)

    def pause(error: BaseException) -> bool | float:
        if isinstance(error, HostKeyError | LoginError):
            passing = booting and time.monotonic() < first_refusal() + _BOOTING_SECONDS
        else:
            passing = isinstance(error, HostUnreachableError)
        if not passing:
            return False
        if isinstance(error, GatedError):
            announce(f"Waiting for {route.hostname} to end its first boot, and run commands")
            return _GATE_PAUSE_SECONDS
        announce(f"Waiting for SSH on {route.hostname}")
        return True

    if wait:
        for attempt in attempts(pause, seconds=wait):
            with attempt:
                connection = _open(access, route, timeout)
                _require_shell(connection, access, route)
    else:
        connection = _open(access, route, timeout)
    try:
        yield Remote(connection, access, route)
    finally:
        connection.client.close()


class _Pinned:
    """A host key policy. Paramiko's own list holds one key of a kind, and a host may have two."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self.passed = False

    def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
        if f"{key.get_name()} {key.get_base64()}" not in self._route.host_keys:
            raise _changed_key(self._route, f"another key ({key.fingerprint})")
        self.passed = True


def _open(access: Access, route: Route, timeout: float) -> fabric.Connection:
    connection = fabric.Connection(
        route.hostname,
        user=route.user,
        port=route.port,
        # `resolve` has read ssh's files, and no Fabric file may change what is trusted.
        config=fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig()),
        gateway=route.proxy_command or False,
        connect_timeout=timeout,
        connect_kwargs=_login_options(access, route, timeout),
    )
    policy = _Pinned(route)
    connection.client.set_missing_host_key_policy(policy)
    try:
        connection.open()
    except (OSError, EOFError, ValueError, paramiko.SSHException, HostKeyError) as error:
        connection.client.close()
        raise _explain(error, access, route, verified=policy.passed) from None
    _notice_silence(connection.transport)
    return connection


def _require_shell(connection: fabric.Connection, access: Access, route: Route) -> None:
    """A gate holds for as long as its connection, so only a new one can find it lifted."""
    try:
        Remote(connection, access, route).require_shell()
    except DeployError:
        connection.client.close()
        raise


def _login_options(access: Access, route: Route, timeout: float) -> dict[str, Any]:
    kinds = {key.split()[0] for key in route.host_keys}
    known = kinds | (set(_RSA) if "ssh-rsa" in kinds else set())
    options: dict[str, Any] = {
        # A host has keys of several kinds, and must show one of a kind that we know.
        "disabled_algorithms": {
            "keys": [kind for kind in _KEY_KINDS if kind not in known]
            + [f"{kind}-cert-v01@openssh.com" for kind in _KEY_KINDS]
        },
        "banner_timeout": timeout,
        "auth_timeout": max(timeout, 30),
        "transport_factory": _prompt_transport,
        "look_for_keys": False,
        "allow_agent": not access.private_key,
        "key_filename": [str(path) for path in route.key_files],
    }
    if access.private_key:
        options["pkey"] = paramiko.Ed25519Key.from_private_key(io.StringIO(access.private_key))
    return options


def _prompt_transport(sock: Any, **options: Any) -> paramiko.Transport:
    """Small packets go out at once. Otherwise even the handshake waits for a delayed ACK."""
    if isinstance(sock, socket.socket):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return paramiko.Transport(sock, **options)


def _explain(error: Exception, access: Access, route: Route, *, verified: bool) -> DeployError:
    if isinstance(error, HostKeyError):
        return error
    if "no acceptable host key" in str(error):
        return _changed_key(route, "no key of the known kind")
    if verified and not isinstance(error, ConnectionError | TimeoutError | EOFError):
        tried = "the stack's key" if access.private_key else access.key_file or "your keys"
        advice = " Check `sshUser` and `sshKeyFile`. A key with a passphrase needs `ssh-add`."
        return LoginError(
            f"{route.hostname} refused the login of `{route.user}` with {tried}."
            + ("" if access.private_key else advice)
        )
    return HostUnreachableError(
        f"No SSH server answers at {route.hostname}, port {route.port} "
        f"({error or 'the connection closed'}). "
        "Check that the host is on, and that its firewall lets this computer in."
    )


def _changed_key(route: Route, shown: str) -> HostKeyError:
    advice = (
        f"If you reinstalled it, run `ssh-keygen -R '{route.known_as}'` and log in once by hand."
        if route.known_as
        else "If the machine was rebuilt, run `pulumi destroy` and `pulumi up`."
    )
    return HostKeyError(
        f"The host key of {route.hostname} has changed: it shows {shown}. Someone may be "
        f"intercepting the connection, so nothing was sent. {advice}"
    )


def _notice_silence(transport: paramiko.Transport) -> None:
    """Have a dead link end a long command within a minute, not at the command's deadline."""
    transport.set_keepalive(_KEEPALIVE_SECONDS)
    if sys.platform == "linux" and isinstance(transport.sock, socket.socket):
        milliseconds = _SILENCE_SECONDS * 1000
        transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
